"""--numa-binding, on recorded topologies, with torchrun's own code as the oracle."""

import functools
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from jobs import python, sh
from machines import MACHINES, with_sys, write_own_cpus_as_nodes

MODES = ["node", "socket", "exclusive", "core-complex"]


def driver(xlaunch, gpus, visible=None):
    return {
        "LD_LIBRARY_PATH": str(xlaunch.parents[1] / "mock_nvml"),
        "MOCK_NVML_GPUS": str(len(gpus)),
        "MOCK_NVML_BUS_IDS": ",".join(gpus),
        "MOCK_NVML_ALIKE": "1",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, visible or range(len(gpus)))),
    }


def bound(workers):
    return [worker.get("cpus") for worker in workers]


def threads(workers):
    return [int(worker["env"]["OMP_NUM_THREADS"]) for worker in workers]


@pytest.fixture(scope="module")
def sys_of(tmp_path_factory):
    @functools.cache
    def written(name):
        MACHINES[name].write(root := tmp_path_factory.mktemp("sys"))
        return root

    return written


@pytest.fixture
def on(xlaunch, sys_of):
    """The options that start a launcher on that machine."""

    def options(name, visible=None, allowed=None, **variables):
        machine = MACHINES[name]
        affinity = {
            "LD_PRELOAD": str(xlaunch.parents[1] / "libmock_affinity.so"),
            "MOCK_AFFINITY": " ".join(map(str, allowed or machine.cpus())),
        }
        env = driver(xlaunch, machine.gpus, visible) | affinity | variables
        return {"through": with_sys(sys_of(name)), "env": env}

    return options


@pytest.fixture
def torchrun(monkeypatch, sys_of):
    """The CPUs that torchrun gives each local rank, with its files and devices on that machine."""
    from torch.numa import binding

    def cpus(name, mode, visible=None, allowed=None):
        machine, root = MACHINES[name], sys_of(name)
        addresses = [list(machine.gpus)[index] for index in visible or range(len(machine.gpus))]

        def moved(path):
            return root / Path(path).relative_to("/sys")

        def properties(index):
            domain, bus, device = (int(part, 16) for part in addresses[index][:-2].split(":"))
            return SimpleNamespace(pci_domain_id=domain, pci_bus_id=bus, pci_device_id=device)

        stand_ins = {
            "open": lambda path: moved(path).open(),
            "os": SimpleNamespace(
                path=os.path,
                listdir=lambda path: os.listdir(moved(path)),
                sched_getaffinity=lambda _: set(allowed or machine.cpus()),
            ),
            "torch": SimpleNamespace(
                accelerator=SimpleNamespace(
                    is_available=lambda: True,
                    current_accelerator=lambda: "cuda",
                    device_count=lambda: len(addresses),
                ),
                get_device_module=lambda _: SimpleNamespace(get_device_properties=properties),
            ),
        }
        for attribute, value in stand_ins.items():
            monkeypatch.setattr(binding, attribute, value, raising=False)
        options = binding.NumaOptions(binding.AffinityMode(mode))
        return [
            binding._get_ranges_str_from_ints(
                binding._get_logical_cpus_to_bind_to(device_index=rank, numa_options=options)
            )
            for rank in range(len(addresses))
        ]

    return cpus


@pytest.mark.parametrize("name", ["xeon", "epyc", "offline", "desktop", "grace", "huge"])
def test_modes_give_torchruns_cpus(launcher, on, torchrun, name):
    machine = MACHINES[name]
    # An affinity that leaves some cores one thread, and caches of different sizes.
    ragged = {cpu for cpu in machine.cpus() if cpu % 7 != 0 and cpu % 11 != 3}
    for mode in MODES:
        if (name, mode) == ("grace", "socket"):
            continue  # see test_socket_where_torchrun_fails
        for given in ({}, {"allowed": ragged}, {"visible": [len(machine.gpus) - 1, 0, 1]}):
            workers = launcher.plan("--numa-binding", mode, "prog", **on(name, **given))
            assert bound(workers) == torchrun(name, mode, **given), (mode, given)


def test_socket_where_torchrun_fails(launcher, on, torchrun):
    """It asks every node for an allowed CPU."""
    with pytest.raises(ValueError, match="empty"):
        torchrun("grace", "socket")
    workers = launcher.plan("--numa_binding=socket", "prog", **on("grace"))
    assert bound(workers) == ["0-71", "72-143", "144-215", "216-287"]
    options = on("epyc", visible=[0], allowed=range(8))
    assert bound(launcher.plan("--numa_binding=socket", "prog", **options)) == ["0-7"]


def test_a_rank_follows_its_gpu_however_it_is_named(launcher, on, torchrun):
    def plan(*flags, **given):
        return bound(
            launcher.plan("--numa-binding=exclusive", *flags, "prog", **on("epyc", **given))
        )

    expected = torchrun("epyc", "exclusive", visible=[5, 2, 4])
    uuids = [f"GPU-9e8d35e{index}" for index in (5, 2, 4)]
    assert plan("--gpus", "5,2,4") == expected
    assert plan("--gpus", "1,3,0", visible=[4, 5, 7, 2]) == expected
    assert plan(visible=uuids) == expected
    assert plan(visible=[f"MIG-{uuid}/1/0" for uuid in uuids]) == expected
    instances = ["MIG-377e0045-0001", "MIG-377e0042-0000", "MIG-377e0045-0000"]
    assert plan(visible=instances, MOCK_NVML_MIG="2") == expected
    # The GPUs after one that may not be opened move down.
    assert plan(visible=[4, 1, 3], MOCK_NVML_DENIED="0") == expected
    assert plan("-n", 3) == torchrun("epyc", "exclusive")[:3]


def test_gpus_of_several_models_need_a_known_order(launcher, on, torchrun):
    def mixed(**given):
        return on("xeon", MOCK_NVML_ALIKE="0", **given)

    expected = torchrun("xeon", "node")
    assert bound(launcher.plan("prog", **mixed())) == [None] * 8
    assert "CUDA_DEVICE_ORDER" in launcher.run("--numa-binding=node", "true", **mixed()).stderr
    assert bound(launcher.plan("prog", **mixed(CUDA_DEVICE_ORDER="PCI_BUS_ID"))) == expected
    assert bound(launcher.plan("prog", **mixed(visible=["GPU-9e8d35e7"]))) == expected[7:]
    # With no inherited list, --gpus sets the order.
    options = mixed()
    options["through"] += ["env", "-u", "CUDA_VISIBLE_DEVICES"]
    assert bound(launcher.plan("--gpus", "7", "prog", **options)) == expected[7:]


def test_ranks_on_one_gpu_get_cores_of_their_own(launcher, on):
    flags = ["-n", 3, "--backend", "gloo", "--numa-binding", "exclusive", "prog"]
    workers = launcher.plan(*flags, **on("xeon", visible=[0, 7]))
    assert bound(workers) == ["0-27,112-139", "56-111,168-223", "28-55,140-167"]


@pytest.mark.parametrize("name", ["xeon", "epyc", "offline", "grace", "huge"])
def test_auto_is_node(launcher, on, torchrun, name):
    assert bound(launcher.plan("prog", **on(name))) == torchrun(name, "node")


@pytest.mark.parametrize(
    ("name", "flags", "given"),
    [
        ("desktop", [], {}),
        ("vm", [], {}),
        ("no cpus", [], {}),
        ("xeon", ["--numa-binding=none"], {}),
        ("xeon", ["--device=cpu"], {}),
        ("xeon", [], {"allowed": range(223)}),
        ("huge", [], {"allowed": range(1024)}),
        ("xeon", [], {"OMP_PLACES": "{0:4}"}),
        ("xeon", ["-n", 1], {"OMP_NUM_THREADS": "113"}),
        ("xeon", [], {"MOCK_NVML_BUS_IDS": "0000:1b:00.0"}),
    ],
)
def test_nothing_is_bound(launcher, on, name, flags, given):
    result = launcher.run("--dry-run", *flags, "prog", **on(name, **given))
    assert (result.returncode, result.stderr) == (0, "")
    assert "taskset" not in result.stdout


def test_threads_fit_the_cpus(launcher, on):
    assert threads(launcher.plan("--numa-binding=none", "prog", **on("epyc"))) == [32] * 8
    assert threads(launcher.plan("prog", **on("epyc"))) == [16] * 8
    assert threads(launcher.plan("prog", **on("xeon", visible=[0, 1, 7]))) == [56, 56, 74]
    assert threads(launcher.plan("--numa-binding=core-complex", "prog", **on("epyc"))) == [8] * 8
    (worker,) = launcher.plan("-n", 1, "prog", **on("xeon", OMP_NUM_THREADS="112"))
    assert "OMP_NUM_THREADS" not in worker["env"]
    assert worker["cpus"] == "0-55,112-167"


@pytest.mark.parametrize(
    ("name", "mode", "given", "cause"),
    [
        ("xeon", "node", {"CUDA_VISIBLE_DEVICES": ""}, "there is no GPU"),
        ("vm", "node", {}, "which of the 2 NUMA nodes GPU 0 is on"),
        ("xeon", "node", {"visible": ["MIG-0"]}, "GPU MIG-0 is on"),
        ("no cpus", "socket", {}, "NUMA node 2, which has no CPU"),
        (
            "xeon",
            "node",
            {"allowed": range(4)},
            "56-111,168-223, and this process may use only 0-3",
        ),
        ("desktop", "exclusive", {"allowed": [0, 1, 16, 17]}, "2 physical cores"),
    ],
)
def test_a_mode_that_cannot_take_effect_is_refused(launcher, on, name, mode, given, cause):
    result = launcher.run("--numa-binding", mode, "touch", "x", **on(name, **given))
    assert result.returncode == 2
    assert f"hardware.numa_binding is {mode} (--numa-binding)" in result.stderr
    assert cause in result.stderr
    assert not Path("x").exists()
    dry = launcher.run("--dry-run", "--numa-binding", mode, "prog", **on(name, **given))
    assert dry.returncode == 0
    assert cause in dry.stderr


def test_a_mode_needs_cuda(launcher):
    result = launcher.run("--device", "cpu", "--numa-binding", "node", "true")
    assert result.returncode == 2
    assert "(--numa-binding), which needs the device cuda" in result.stderr


def test_the_advice_for_a_machine_with_no_gpu_works(launcher):
    none = {"CUDA_VISIBLE_DEVICES": ""}
    assert "leave that out" in launcher.run("--numa-binding", "node", "true", env=none).stderr
    Path("xlaunch.toml").write_text('hardware.numa_binding = "node"')
    assert "use --device cpu" in launcher.run("true", env=none).stderr
    assert launcher.run("--device", "cpu", "true", env=none).returncode == 0


def test_the_kernel_refuses_the_cpus(launcher, on):
    """As when a cpuset shrinks after the plan is made."""
    if max(os.sched_getaffinity(0)) >= 432:
        pytest.skip("this machine has those CPUs")
    result = launcher.run("touch", "x", **on("huge", visible=[1]))
    assert result.returncode != 0
    assert "cannot bind a rank to CPUs 432-575,1008-1151" in result.stderr
    assert not Path("x").exists()


@pytest.fixture
def two_nodes(xlaunch, tmp_path):
    """Two real CPUs, and the options that make each a NUMA node."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    cpus, gpus = write_own_cpus_as_nodes(tmp_path / "sys")
    return cpus, {"through": with_sys(tmp_path / "sys"), "env": driver(xlaunch, gpus)}


SHOW = """import os, threading
show = lambda: print(os.environ["RANK"], *os.sched_getaffinity(0), flush=True)
threading.Thread(target=show).start()"""


def test_ranks_run_on_their_cpus(launcher, two_nodes):
    (first, second), options = two_nodes
    expected = [f"0 {second}", f"1 {first}"]
    assert sorted(launcher.run(*python(SHOW), **options).stdout.splitlines()) == expected
    script = launcher.run("--dry-run", *python(SHOW), **options).stdout
    assert subprocess.check_output(sh(script), text=True).splitlines() == expected
    doctor = launcher.run("-n", 3, command="doctor", **options)  # too many, so it starts no probe
    assert f"local rank 1 runs on CPUs {first}\n" in doctor.stdout

    options["through"] += ["taskset", "-c", str(first)]
    kept = launcher.run(*python(SHOW), **options).stdout
    assert sorted(kept.splitlines()) == [f"0 {first}", f"1 {first}"]


def test_a_restart_is_bound_and_the_launcher_is_not(launcher, two_nodes):
    (_, second), options = two_nodes
    script = """[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] || exit 1
        grep Cpus_allowed_list /proc/$$/status; read -r line"""
    process = launcher.start(
        "--gpus=0", "--max-restarts=1", *sh(script), stdin=subprocess.PIPE, **options
    )
    assert process.stdout.readline().split()[1] == str(second)
    assert os.sched_getaffinity(launcher.supervisor_of(process)) == os.sched_getaffinity(0)
    assert launcher.finish(process, "\n").returncode == 0
