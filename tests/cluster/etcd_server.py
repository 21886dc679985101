"""A real etcd: one member, on loopback or on a host of hosts.py, or one on each of several hosts.

with Etcd(servers_dir, tmp_path / "etcd", host) as etcd:
    launcher.start(*etcd.flags("job"), "--nnodes", "2:3", ...)
"""

import base64
import contextlib
import json
import signal
import subprocess
from pathlib import Path

from jobs import PATIENCE, free_port, wait_for


class Etcd:
    def __init__(self, servers_dir, folder, host=None, members=()):
        """`members` are the hosts of the whole cluster, if it has several."""
        self.programs = Path(servers_dir)
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.through = host.through if host else []
        self.port = 2379 if members else free_port()
        self.endpoint = f"{host.address if host else '127.0.0.1'}:{self.port}"
        self.name = host.name if members else "default"
        self.peer_urls = {member.name: f"http://{member.address}:2380" for member in members}
        self.peer_urls.setdefault(self.name, f"http://127.0.0.1:{free_port()}")
        self.process = None

    def flags(self, job_id):
        """On loopback, the job stays there too."""
        flags = [
            "--rdzv-backend=etcd-v2",
            f"--rdzv-endpoint={self.endpoint}",
            f"--rdzv-id={job_id}",
        ]
        return flags if self.through else [*flags, "--local-addr=127.0.0.1"]

    def start(self):
        """With the data that it had, if any."""
        self.launch()
        self.wait_until_ready()

    def launch(self):
        address = "0.0.0.0" if self.through else "127.0.0.1"
        options = {
            "name": self.name,
            "data-dir": self.folder / "data",
            "listen-client-urls": f"http://{address}:{self.port}",
            "advertise-client-urls": f"http://{self.endpoint}",
            "listen-peer-urls": self.peer_urls[self.name],
            "initial-advertise-peer-urls": self.peer_urls[self.name],
            "initial-cluster": ",".join(map("=".join, self.peer_urls.items())),
            "heartbeat-interval": 20,
            "election-timeout": 200 if len(self.peer_urls) == 1 else 1000,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        with (self.folder / "log").open("a") as output:
            self.process = subprocess.Popen(
                [*self.through, self.programs / "etcd", *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def wait_until_ready(self):
        wait_for(lambda: self.process.poll() is not None or self.control("get", "x") is not None)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def etcdctl(self, *arguments):
        etcdctl = [self.programs / "etcdctl", f"--endpoints={self.endpoint}", "--write-out=json"]
        return subprocess.run(
            [*self.through, *etcdctl, *arguments], capture_output=True, timeout=PATIENCE
        )

    def control(self, *arguments):
        """What etcdctl answers, or None if it fails."""
        result = self.etcdctl(*arguments)
        return json.loads(result.stdout) if result.returncode == 0 else None

    def value(self, key):
        """Empty if there is no such key."""
        answer = self.control("get", key) or {}
        return base64.b64decode(answer.get("kvs", [{}])[0].get("value", ""))

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextlib.contextmanager
def etcd_cluster(servers_dir, hosts):
    """Its members, by host. Each listens on etcd's usual port."""
    members = {host: Etcd(servers_dir, f"etcd-{host.name}", host, hosts) for host in hosts}
    with contextlib.ExitStack() as stack:
        for member in members.values():
            stack.callback(member.kill)
            member.launch()
        for member in members.values():
            member.wait_until_ready()
        yield members
