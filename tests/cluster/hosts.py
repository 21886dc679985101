"""Test hosts: namespaces on a private network that has no route out.

The namespaces have no names and nothing is added to the machine's own, so any number of networks
can exist at once, and each vanishes with its last process.
"""

import subprocess
from pathlib import Path

from jobs import PATIENCE

PROGRAMS_NEEDED = ("ip", "unshare", "nsenter", "mount", "hostname")
SUBNET = "10.77.0"
MOST_HOSTS = 250

# Keeps the namespaces alive. When its input closes, which it does even if pytest is killed, it
# kills whatever else lives in them. A zombie is in no namespace.
KEEPER = """
echo ready
read -r _
while :; do
  found=
  for process in /proc/[0-9]*; do
    if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ]; then
      kill -KILL "${process#/proc/}" 2>/dev/null
      found=1
    fi
  done
  [ -n "$found" ] || exit 0
done
"""

# Entering a mount namespace resets the working folder. Every step is an exec, so the process that
# a test starts is the command itself, and gets the test's signals.
ENTER = 'exec nsenter --target "$0" --net --uts --mount env --chdir "$PWD" -- "$@"'

SET_UP_HOST = """
hostname "$1"
ip link set lo up
ip address add "$2/24" dev eth0
ip link set eth0 up
mount --bind "$3/hosts" /etc/hosts
mount --bind "$3/nsswitch.conf" /etc/nsswitch.conf
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs shm /dev/shm
"""


class Namespaces:
    """`through` is a prefix that runs a command inside, in the caller's folder and environment."""

    def __init__(self):
        self.keeper = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            start_new_session=True,  # Ctrl-C must not end it before it has cleared up
        )
        assert self.keeper.stdout.readline() == b"ready\n", "unshare failed"
        self.through = ["sh", "-c", ENTER, str(self.keeper.pid)]
        self.started = []

    def start(self, *command, **options):
        """Starts a command, such as a daemon, that need not be stopped by the caller."""
        command = [*self.through, *map(str, command)]
        self.started.append(subprocess.Popen(command, **({"stdin": subprocess.DEVNULL} | options)))
        return self.started[-1]

    def run(self, *command, check=True, **options):
        """Runs a command to its end, and captures its output as text."""
        defaults = {"capture_output": True, "text": True, "timeout": PATIENCE}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        result = subprocess.run([*self.through, *map(str, command)], **(defaults | options))
        assert not check or result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
        return result

    def processes(self):
        """The pids of all that lives here. Hosts share the machine's pids and its files."""
        own = Path(f"/proc/{self.keeper.pid}/ns/net").readlink()
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if (folder / "ns/net").readlink() == own and int(folder.name) != self.keeper.pid:
                    found.append(int(folder.name))
            except OSError:
                continue
        return found

    def close(self):
        for process in self.started:
            process.kill()  # it may not have entered yet
        for process in [self.keeper, *self.started]:
            with process:
                pass


class Host(Namespaces):
    """Has its own name, `eth0`, loopback, /etc/hosts, /run and /dev/shm."""

    def __init__(self, switch, number):
        super().__init__()
        self.switch = switch
        self.name = f"node{number}"
        self.address = f"{SUBNET}.{number}"

    def plug_in(self, folder, names):
        """`names` maps the names that this host can resolve to their addresses."""
        folder.mkdir(parents=True)
        self.hosts_file = folder / "hosts"  # rewrite it in place to change the host's /etc/hosts
        lines = [f"{address} {name}\n" for name, address in names.items()]
        self.hosts_file.write_text("".join(["127.0.0.1 localhost\n", *lines]))
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        link = f"link add {self.name} up master switch type veth peer name eth0 netns"
        self.switch.run("ip", *link.split(), self.keeper.pid)
        self.run("sh", "-ec", SET_UP_HOST, "-", self.name, self.address, folder)

    def cut(self):
        """Drops the host's packets in silence, both ways. Its interface stays up."""
        self.switch.run("ip", "link", "set", self.name, "nomaster")

    def mend(self):
        self.switch.run("ip", "link", "set", self.name, "master", "switch")


class Network:
    """A sequence of hosts, node1 to nodeN, and a context manager that ends all that runs on them.

    With `own_name_is_loopback`, each host resolves its own name to 127.0.1.1, as on Debian.
    """

    def __init__(self, folder, count, own_name_is_loopback=False):
        assert 1 <= count <= MOST_HOSTS
        self.hosts = []
        self.switch = Namespaces()
        try:
            self.switch.run("ip", "link", "add", "switch", "up", "type", "bridge")
            for number in range(1, count + 1):
                self.hosts.append(Host(self.switch, number))
            names = {host.name: host.address for host in self.hosts}
            for host in self.hosts:
                own = {host.name: "127.0.1.1"} if own_name_is_loopback else {}
                host.plug_in(Path(folder).resolve() / host.name, names | own)
        except BaseException:
            self.close()
            raise

    def __len__(self):
        return len(self.hosts)

    def __getitem__(self, index):
        return self.hosts[index]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for namespaces in [*self.hosts, self.switch]:
            namespaces.close()
