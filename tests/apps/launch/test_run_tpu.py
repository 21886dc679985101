"""Google's accelerators, on a folder that is laid over /sys. The expected variables for TPU7x
are those that torch_tpu gives its workers."""

from pathlib import Path

import pytest
from jobs import sh
from machines import with_sys, write_google_vm

CHIPS = [f"0000:00:0{slot}.0" for slot in range(4, 8)]
FUNCTIONS = [chip[:-1] + function for chip in CHIPS for function in "01"]


@pytest.fixture
def vm(tmp_path):
    def options(*accelerators):
        write_google_vm(tmp_path / "sys", *accelerators)
        return {"through": with_sys(tmp_path / "sys")}

    return options


@pytest.mark.parametrize("variables", [{}, {"TPU_ACCELERATOR_TYPE": "tpu7x-8"}])
def test_tpu7x_has_a_process_for_each_of_a_chips_two_devices(launcher, vm, variables):
    options = vm(FUNCTIONS, "0x0076") | {"env": variables | {"TPU_HOST_BOUNDS": "1,1,1"}}
    show = "echo $XLAUNCH_DEVICE $TPU_VISIBLE_CHIPS $TPU_PROCESS_PORT $TPU_PROCESS_BOUNDS "
    show += "$TPU_HOST_BOUNDS $TPU_CHIPS_PER_PROCESS_BOUNDS $TPU_CHIPS_PER_HOST_BOUNDS"
    assert sorted(launcher.run(*sh(show), **options).stdout.splitlines()) == [
        f"tpu {rank} {8476 + rank} 2,2,1,2 2,2,1,2 1,1,1,1 1,1,1,1" for rank in range(8)
    ]
    assert "4 TPU chips needs 2 processes" in launcher.run("-n", 4, "true", **options).stderr


@pytest.mark.parametrize(
    ("kind", "hosts", "processes", "bounds"),
    [
        ("tpu7x-2", 1, 2, "1,1,1,2"),
        ("v7x-8", 1, 8, "2,2,1,2"),
        ("tpu7x-16", 2, 8, "2,2,2,2"),
        ("tpu7x-64", 8, 8, "2,4,4,2"),
    ],
)
def test_tpu7x_slices(launcher, kind, hosts, processes, bounds):
    names = ",".join(f"h{host}" for host in range(hosts))
    flags = ["--tpu-type", kind, "--tpu-hosts", names, "--node-rank", hosts - 1]
    workers = launcher.plan(*flags, "prog")
    assert len(workers) == processes
    last = workers[-1]["env"]
    assert last["TORCH_TPU_TOPOLOGY"] == bounds
    assert last["CLOUD_TPU_TASK_ID"] == last["RANK"] == str(hosts * processes - 1)
    assert len(set(last["TPU_PROCESS_ADDRESSES"].split(","))) == hosts * processes


def test_a_type_of_another_generation_is_refused(launcher, vm):
    result = launcher.run("--tpu-type", "v4-8", "true", **vm(FUNCTIONS, "0x0076"))
    assert result.returncode == 2
    assert "this machine has 4 TPU chips of 2 devices" in result.stderr


@pytest.mark.parametrize("pci_class", ["0x120000", "0xff0000"])
def test_an_unknown_accelerator_is_named(launcher, vm, pci_class):
    options = vm(CHIPS, "0x0abc", pci_class)
    name = "4 unknown Google accelerators (PCI id 0x1ae0:0x0abc)"
    result = launcher.run("touch", "x", **options)
    assert result.returncode == 2
    assert name in result.stderr
    assert not Path("x").exists()
    assert name in launcher.run(command="doctor", **options).stdout

    show = sh("echo $XLAUNCH_DEVICE")
    assert launcher.run("--device", "cpu", *show, **options).stdout == "cpu\n"
    shaped = launcher.run("--tpu-chips-per-host-bounds", "2,2,1", *show, **options)
    assert shaped.stdout == "tpu\n" * 4


def test_googles_network_card_and_disk_are_no_accelerators(launcher, vm):
    result = launcher.run(*sh("echo $XLAUNCH_DEVICE"), **vm([], ""))
    assert (result.stdout, result.stderr) == ("cpu\n", "")
