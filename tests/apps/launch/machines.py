"""Machines that exist as a folder to lay over /sys. None is a dump: each is written from the
layout of its kind."""

import dataclasses
import os
import subprocess

import pytest


def with_sys(folder):
    """The words that run a command with the folder as its /sys."""
    script = 'mount --bind "$0" /sys && exec "$@"'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)]
    trial = subprocess.run([*words, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        give_up = pytest.fail if os.environ.get("TEST_REQUIRE_CLUSTER") else pytest.skip
        give_up(f"needs a mount namespace ({trial.stderr.strip()})")
    return words


def ranges(numbers):
    """The kernel's notation."""
    numbers = set(numbers)
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


@dataclasses.dataclass(frozen=True, eq=False)
class Machine:
    """Cores are numbered socket by socket, and their second threads after all the first ones."""

    gpus: dict[str, int]  # the numa_node of each PCI address
    sockets: int
    cores: int
    threads: int = 2
    nodes_per_socket: int = 1
    cores_per_cache: int | None = None  # else a socket has one L3
    memory_nodes: tuple[int, ...] = ()
    offline: frozenset[int] = frozenset()

    def cpus(self, core=0, among=None):
        """The online CPUs of the group of `among` cores that has this one; by default all."""
        among = among or self.cores
        cores = range(core - core % among, core - core % among + among)
        return {c + t * self.cores for c in cores for t in range(self.threads)} - self.offline

    def write(self, root):
        per_socket = self.cores // self.sockets
        per_node = per_socket // self.nodes_per_socket
        nodes = {n: self.cpus(n * per_node, per_node) for n in range(self.cores // per_node)}
        nodes |= dict.fromkeys(self.memory_nodes, ())
        system = root / "devices/system"
        write(system / "node", online=ranges(nodes), possible=ranges(nodes))
        for number, cpus in nodes.items():
            write(system / f"node/node{number}", cpulist=ranges(cpus))
        write(system / "cpu", online=ranges(self.cpus()))
        for core in range(self.cores):
            if not (threads := self.cpus(core, 1)):
                continue
            folder = system / f"cpu/cpu{min(threads)}"
            own = ranges(threads)
            socket = core // per_socket
            write(folder / "topology", thread_siblings_list=own, physical_package_id=socket)
            last = ranges(self.cpus(core, self.cores_per_cache or per_socket))
            caches = [(1, "Data", own), (1, "Instruction", own), (2, "Unified", own)]
            for index, (level, kind, cpus) in enumerate([*caches, (3, "Unified", last)]):
                write(folder / f"cache/index{index}", level=level, type=kind, shared_cpu_list=cpus)
            for sibling in threads - {min(threads)}:
                (system / f"cpu/cpu{sibling}").symlink_to(folder.name)
        for address, node in self.gpus.items():
            write(root / "bus/pci/devices" / address, vendor="0x10de", numa_node=node)


def on_buses(buses, nodes):
    return {f"0000:{bus}:00.0": node for bus, node in zip(buses.split(), nodes, strict=True)}


XEON = Machine(on_buses("1b 43 52 61 9d c3 d1 df", [0, 0, 0, 0, 1, 1, 1, 1]), sockets=2, cores=112)
EPYC = Machine(
    on_buses("07 0f 47 4e 87 90 b7 bd", [3, 3, 1, 1, 7, 7, 5, 5]),
    sockets=2,
    cores=128,
    nodes_per_socket=4,
    cores_per_cache=4,
)
MACHINES = {
    "xeon": XEON,  # as a DGX H100
    "epyc": EPYC,  # as a DGX A100, with NPS4
    "offline": dataclasses.replace(EPYC, offline=frozenset({48, 49, 176, 177, 21, 150, 255})),
    "desktop": Machine(on_buses("01 05 0c", [-1] * 3), sockets=1, cores=16, cores_per_cache=8),
    "vm": Machine({f"0000:00:{slot}.0": -1 for slot in ("1b", "1c")}, sockets=2, cores=8),
    # As four GH200s: no SMT, a PCI domain for each GPU, and a node for its memory.
    "grace": Machine(
        {f"00{node}9:01:00.0": node for node in range(4)},
        sockets=4,
        cores=288,
        threads=1,
        memory_nodes=(4, 12, 20, 28),
    ),
    "huge": Machine(on_buses("1b 43 9d c3", [0, 3, 3, 3]), sockets=4, cores=576),
    "no cpus": Machine(on_buses("1b 9d", [0, 2]), sockets=2, cores=8, memory_nodes=(2,)),
}


def write_own_cpus_as_nodes(root):
    """Puts two of this process's real CPUs on a node each, with GPU 0 near the second."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    write(root / "devices/system/node", online="0-1")
    for node, cpu in enumerate(cpus):
        write(root / f"devices/system/node/node{node}", cpulist=cpu)
    gpus = on_buses("1b 9d", [1, 0])
    for address, node in gpus.items():
        write(root / "bus/pci/devices" / address, numa_node=node)
    return cpus, gpus


def write_google_vm(root, accelerators, device, pci_class="0x120000"):
    """Beside the accelerators' addresses, it has the network card and the disk of every such VM."""
    devices = {"0000:00:02.0": ("0x0042", "0x020000"), "0000:00:03.0": ("0x001f", "0x010802")}
    for address, (number, code) in (
        devices | dict.fromkeys(accelerators, (device, pci_class))
    ).items():
        write(root / "bus/pci/devices" / address, vendor="0x1ae0", device=number, **{"class": code})
