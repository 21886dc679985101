"""`xlaunch slurm` and the allocation, as far as they need no SLURM."""

import os
import subprocess
from pathlib import Path

import pytest

STEP = {
    "SLURM_JOB_ID": "12",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NODELIST": "c[042-043,045]",
    "SLURM_STEP_TASKS_PER_NODE": "1(x3)",
    "SLURM_PROCID": "2",
    "SLURM_NODEID": "2",
    "SLURM_LOCALID": "0",
}


@pytest.fixture
def slurm(xlaunch):
    def run(*words, env=None):
        command = [xlaunch, "slurm", *words]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))

    return run


@pytest.mark.parametrize(
    ("flags", "wanted", "unwanted"),
    [
        ([], ["--nodes=1", "--job-name=true", "--signal=B:USR1@120"], ["--cpus", "--gpus"]),
        (["--time", "2"], ["--signal=B:USR1@30"], []),
        (["--time", "1:30"], ["--signal=B:USR1@30"], []),
        (["--time", "0-1", "--save-before", "3599"], ["--signal=B:USR1@3599"], []),
        (["--save-before", "0", "--max-requeues", "0"], ["--no-requeue"], ["--signal", "--req"]),
        (["--gpus-per-node", "a100:4"], ["--gpus-per-node=a100:4", "--cpus-per-task=4"], []),
        (["-n", "8", "--directive", "exclusive"], ["--exclusive"], ["--cpus"]),
        (["-n", "8", "--device", "cuda", "--directive", "gres=gpu:8"], [], ["--gpus"]),
        (["--directive", "gres=gpu:8"], ["--cpus-per-gpu=1"], ["--cpus-per-task"]),
        (["--directive=--qos=a", "--directive", "gpus 2"], ["--qos=a", "--gpus=2"], []),
        (["--job-log-dir", "/a/100%"], ["--output=/a/100%%/slurm-%j.out"], []),
    ],
)
def test_directives(slurm, flags, wanted, unwanted):
    script = slurm("--dry-run", *flags, "true").stdout
    directives = [line[8:] for line in script.splitlines() if line.startswith("#SBATCH ")]
    assert directives
    assert set(wanted) <= set(directives)
    assert not [line for line in directives if line.startswith(tuple(unwanted))]


def test_the_script_passes_shellcheck_and_a_dry_run_writes_nothing(slurm):
    script = slurm("--dry-run", "--setup", "ulimit -c 0", "--job-log-dir", "logs", "env").stdout
    subprocess.run(["shellcheck", "-"], input=script, text=True, check=True)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--time", "2h"], "write minutes"),
        (["--time", "5", "--save-before", "300"], "no time to train"),
        (["--partition", "a\nrm x"], "no line break"),
        (["--job-log-dir", "a\\b"], "another --job-log-dir"),
        (["--job-log-dir", "/dev/null/logs"], "another --job-log-dir"),
        (["--job-log-dir", "s3://b/x"], "s3://b/x is a URL"),
        (["--directive", "ntasks=8"], "one launcher"),
        (["--directive", "sig=USR2"], "--save-before"),
        (["--directive=-p main"], "long option"),
        (["--directive", "array=1-3", "--wait"], "follows one job"),
        (["--node-rank", "0"], "SLURM chooses"),
        (["--rdzv-endpoint", "a:1"], "SLURM chooses"),
        (["--hosts", "a,b"], "SLURM chooses"),
        (["--nnodes", "2:4"], "one number"),
        (["--gpus", "4"], "--gpus-per-node"),
        (["--nnodes", "2", "--backend", "shm"], "one node only"),
        (["--precision", "bf17"], "bf16"),
        ([], "login node"),
    ],
)
def test_refusals(slurm, flags, remedy):
    result = slurm(*flags, "/bin/true", env={"PATH": "/nowhere"})
    assert result.returncode == 2
    assert remedy in result.stderr


def test_a_missing_program_is_found_before_the_queue(slurm):
    assert slurm("./train", env={"PATH": "/nowhere"}).returncode == 127


def test_run_refuses_the_flags_of_slurm(launcher):
    result = launcher.run("--partition", "a", "true")
    assert (result.returncode, "xlaunch slurm" in result.stderr) == (2, True)


def place(launcher, *flags, **variables):
    env = launcher.plan(*flags, "true", env=STEP | variables)[0]["env"]
    return env["RANK"], env["WORLD_SIZE"], env["MASTER_ADDR"]


def test_the_allocation_ranks_between_variables_and_the_file(launcher):
    Path("xlaunch.toml").write_text('cluster = {nodes = 9, node_rank = 7, master_addr = "file"}')
    assert place(launcher) == ("2", "3", "c042")
    assert place(launcher, PET_MASTER_ADDR="pet", XLAUNCH_NODE_RANK="1") == ("1", "3", "pet")
    assert place(launcher, "--master-addr", "flag") == ("2", "3", "flag")
    by_hand = ["--nnodes", 4, "--node-rank", 3, "--master-addr", "flag"]
    assert place(launcher, *by_hand, SLURM_STEP_TASKS_PER_NODE="2(x3)") == ("3", "4", "flag")
    assert place(launcher, RANK="0") == ("2", "3", "c042")
    assert place(launcher, "--standalone") == ("0", "1", "127.0.0.1")
    assert place(launcher, SLURM_STEP_ID="4294967290") == ("7", "9", "file")


def test_the_files_hosts_do_not_follow_the_job(slurm):
    Path("xlaunch.toml").write_text('cluster = {hosts = ["far", "away"], node_timeout = 77}')
    script = slurm("--dry-run", "--nnodes", "1", "true").stdout
    assert "77" in script
    assert '"far"' not in script


def test_the_port_follows_the_step_unless_it_is_given(launcher):
    def port(**variables):
        return launcher.plan("true", env=STEP | variables)[0]["env"]["MASTER_PORT"]

    assert port() == port(SLURM_PROCID="0", SLURM_NODEID="0")
    assert len({port(), port(SLURM_JOB_ID="13"), port(SLURM_STEP_ID="1")}) == 3
    Path("xlaunch.toml").write_text("cluster.master_port = 1234")
    assert port() == "1234"
