"""Devices, nodes and the workers' variables."""

import os
import subprocess
from pathlib import Path

import pytest
from jobs import sh


@pytest.fixture
def two_gpus(mock_gpus):
    return mock_gpus("3,1")


def column(workers, name):
    return [worker["env"].get(name) for worker in workers]


def test_dry_run_needs_no_hardware_and_starts_nothing(launcher):
    workers = launcher.plan(
        *["--device", "cuda", "-n", 8, "--nnodes", 3, "--node-rank", 2, "--precision", "BF16"],
        *["--master-addr", "head.invalid", "--sharding", "fsdp", "--log-dir", "logs", "touch", "x"],
    )
    assert [worker["rank"] for worker in workers] == list(range(16, 24))
    assert workers[1]["argv"] == ["touch", "x"]
    expected = {
        "RANK": "17",
        "LOCAL_RANK": "1",
        "WORLD_SIZE": "24",
        "GROUP_RANK": "2",
        "MASTER_ADDR": "head.invalid",
        "MASTER_PORT": "29500",
        "XLAUNCH_DEVICE": "cuda",
        "XLAUNCH_PRECISION": "bf16",
        "XLAUNCH_SHARDING": "zero3",
    }
    assert expected.items() <= workers[1]["env"].items()
    assert "GLOO_SOCKET_IFNAME" not in workers[1]["env"]
    assert list(Path().iterdir()) == []


def test_dry_run_is_what_a_launch_does(launcher):
    flags = ["-n", 2, "--seed", 5, "--rdzv-id", "job"]
    planned = launcher.plan(*flags, "env")[1]["env"]
    lines = launcher.run(*flags, "--local-ranks-filter", 1, "env").stdout.splitlines()
    differing = {name for name, value in planned.items() if f"{name}={value}" not in lines}
    assert differing == {
        "MASTER_PORT",
        "TORCHELASTIC_ERROR_FILE",
        "XLAUNCH_STATUS_FILE",
        "XLAUNCH_ATTEMPT",
    }


def test_dry_run_text_is_shell_syntax(launcher):
    text = launcher.run("--dry-run", "-n", 2, *sh('echo "it\'s $RANK of $WORLD_SIZE"')).stdout
    assert subprocess.check_output(sh(text), text=True) == "it's 0 of 2\nit's 1 of 2\n"


def test_cuda_without_a_gpu(launcher):
    result = launcher.run("--device", "cuda", "touch", "x")
    assert result.returncode == 2
    assert "there is no GPU" in result.stderr
    assert "--device cpu" in result.stderr
    assert not Path("x").exists()


def test_one_process_for_each_gpu(launcher, two_gpus):
    result = launcher.run(*sh("echo $LOCAL_RANK $XLAUNCH_DEVICE"), env=two_gpus)
    assert sorted(result.stdout.splitlines()) == ["0 cuda", "1 cuda"]


def test_only_gloo_shares_a_gpu(launcher, two_gpus):
    refused = launcher.run("-n", 3, "true", env=two_gpus)
    assert refused.returncode == 2
    assert "3 processes cannot share 2 GPU" in refused.stderr
    assert launcher.run("-n", 3, "--backend", "gloo", "true", env=two_gpus).returncode == 0


def test_chosen_gpus_stay_within_the_visible_ones(launcher, two_gpus):
    show = sh("echo $CUDA_VISIBLE_DEVICES")
    assert launcher.run("--gpus", "0", *show, env=two_gpus).stdout == "3\n"
    assert "not among the 2 visible" in launcher.run("--gpus", "3", *show, env=two_gpus).stderr
    assert "each GPU once" in launcher.run("--gpus", "0,0", *show, env=two_gpus).stderr


def test_each_process_sees_one_mig_instance(launcher, mock_gpus):
    instances = mock_gpus("MIG-a,MIG-b,MIG-c")

    def visible(*flags):
        return column(launcher.plan(*flags, "prog", env=instances), "CUDA_VISIBLE_DEVICES")

    assert visible() == ["MIG-a", "MIG-b", "MIG-c"]
    assert visible("--gpus", "2,0", "-n", 3, "--backend", "gloo") == ["MIG-c", "MIG-a", "MIG-c"]


def test_tpu_slice(launcher):
    variables = {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "a,b,c,d"}
    flags = ["--device", "tpu", "--tpu-type", "v4-32"]
    workers = launcher.plan(*flags, "prog", env=variables)
    assert column(workers, "RANK") == column(workers, "CLOUD_TPU_TASK_ID") == ["4", "5", "6", "7"]
    assert column(workers, "TPU_VISIBLE_CHIPS") == ["0", "1", "2", "3"]
    assert column(workers, "MASTER_ADDR") == ["a"] * 4
    assert column(workers, "WORLD_SIZE") == ["16"] * 4
    assert "4 TPU chips needs one" in launcher.run(*flags, "-n", 2, "true", env=variables).stderr
    assert "needs all its" in launcher.run(*flags, "--nnodes=2:4", "true", env=variables).stderr


def test_one_node_stays_on_loopback(launcher):
    result = launcher.run("--master-addr", "head", *sh("echo $MASTER_ADDR $GLOO_SOCKET_IFNAME"))
    assert result.stdout == "127.0.0.1 lo\n"
    assert "stays on loopback" in result.stderr


def test_threads_follow_affinity_unless_set(launcher):
    def on_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    show = sh("echo $OMP_NUM_THREADS")
    assert launcher.run(*show, preexec_fn=on_one_core).stdout == "1\n"
    assert launcher.run(*show, env={"OMP_NUM_THREADS": "37"}).stdout == "37\n"


def test_env_table_and_stale_variables(launcher):
    Path("xlaunch.toml").write_text('[env]\nCOLOUR = "deep red"\nOMP_NUM_THREADS = 37\n')
    show = sh("echo $COLOUR $OMP_NUM_THREADS $RANK $KEPT")
    result = launcher.run(*show, env={"COLOUR": "blue", "RANK": "9", "KEPT": "yes"})
    assert result.stdout == "deep red 37 0 yes\n"
