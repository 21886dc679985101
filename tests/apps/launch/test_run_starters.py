"""What `xlaunch run` plans under other starters and in PBS and LSF jobs, on recorded variables."""

import shlex
import socket
from pathlib import Path

import pytest

PBS = "PBS_JOBID=7.server PBS_NODEFILE=nodes PBS_NODENUM=0 PBS_TASKNUM=1"
LSF = "LSB_JOBID=7 LSB_MCPU_HOSTS='a 2 b 2 c 2 '"
PALS = "PALS_APID=3f-a1 PALS_RANKID=1 PALS_NODEID=1 PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1"
JSRUN = "JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=3 JSM_NAMESPACE_LOCAL_RANK=0"


def variables(words):
    return dict(word.split("=", 1) for word in shlex.split(words))


@pytest.fixture(autouse=True)
def node_file(isolated):
    Path("nodes").write_text("a\na\nb\nb\nc\nc\n")


def places(launcher, words, *flags):
    workers = launcher.plan("--device", "cpu", *flags, "prog", env=variables(words))
    return [
        "{RANK}/{WORLD_SIZE} on {GROUP_RANK} at {MASTER_ADDR}".format(**worker["env"])
        for worker in workers
    ]


ALONE = ["0/1 on 0 at 127.0.0.1"]
ALL_THREE = ["0/3 on 0 at a", "1/3 on 1 at a", "2/3 on 2 at a"]


@pytest.mark.parametrize(
    "words",
    [
        PBS,
        LSF,
        "LSB_JOBID=7 LSB_DJOB_HOSTFILE=nodes",
        "LSB_JOBID=7 LSB_DJOB_HOSTFILE=absent LSB_HOSTS='a a b b c'",
        "LSB_JOBID=7 LSB_MCPU_HOSTS='l708 1 a 40 b 40 c 40' CSM_ALLOCATION_ID=5",
        "LSB_JOBID=7 LSB_MCPU_HOSTS='batch3 1 a 42 b 42 c 42'",
        "LSB_JOBID=7 LSB_MCPU_HOSTS='a 1 b 4 c 4'",
    ],
)
def test_a_jobs_script_uses_its_nodes(launcher, words):
    assert places(launcher, words) == ALL_THREE


def test_the_allocation_yields_to_flags_and_variables_and_wins_over_the_file(launcher):
    Path("xlaunch.toml").write_text('cluster = {hosts = ["x", "y"], nodes = 2, master_addr = "x"}')
    assert places(launcher, PBS) == ALL_THREE
    assert places(launcher, PBS, "--standalone") == ALONE
    assert places(launcher, PBS, "--hosts", "y,z") == ["0/2 on 0 at y", "1/2 on 1 at y"]
    for words, flags in [(PBS, ["--nnodes", 2]), (f"{PBS} PET_NNODES=2", [])]:
        assert places(launcher, words, *flags) == ["0/2 on 0 at a", "1/2 on 1 at a"]
    assert places(launcher, PBS, "--master-addr", "a-ib")[2] == "2/3 on 2 at a-ib"
    assert places(launcher, PBS, "--nnodes", 2, "--node-rank", 1) == ["1/2 on 1 at x"]
    assert len(places(launcher, PBS, "-n", 4)) == 12

    Path("nodes").write_text(f"{socket.gethostname()}.example\n" * 4)
    assert places(launcher, PBS) == ALONE
    assert "ssh" not in launcher.run("--dry-run", "prog", env=variables(PBS)).stdout


def test_a_launcher_with_its_own_rendezvous_is_one_node(launcher):
    assert places(launcher, PBS, "--nnodes", 2, "--rdzv-endpoint", "m") == ["0/2 on 0 at m"]
    etcd = ["--nnodes", 2, "--rdzv-backend", "etcd-v2", "--rdzv-endpoint", "m", "--rdzv-id", "x"]
    assert len(places(launcher, PBS, *etcd)) == 1


def test_a_launcher_that_a_worker_starts_is_alone(launcher):
    assert places(launcher, f"{PBS} {PALS} RANK=1 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=x") == ALONE


@pytest.mark.parametrize(
    "words",
    [
        f"{PBS} {PALS} PMI_RANK=1 PMI_SIZE=3",
        f"{PBS} {PALS} PMIX_RANK=1",
        f"{PBS} PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1",
        f"{PBS} PMI_RANK=1 PMI_SIZE=3",
        f"{PBS} PMIX_RANK=1",
        f"{PBS} ALPS_APP_PE=1",
        f"{PBS} PBS_NODENUM=1 PBS_TASKNUM=40000001",
        f"{PBS} PBS_NODENUM=1 PBS_TASKNUM=3 PBS_VNODENUM=2",
        f"{LSF} LSF_PM_TASKID=2",
        f"LSB_MCPU_HOSTS='l708 1 a 40 b 40 c 40' {JSRUN} JSM_NAMESPACE_LOCAL_SIZE=1",
        "PBS_NODENUM=1 PBS_TASKNUM=40000001 XLAUNCH_NNODES=3 XLAUNCH_MASTER_ADDR=a",
        "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=3 FLUX_JOB_NNODES=3 XLAUNCH_MASTER_ADDR=a",
        "MP_CHILD=1 MP_PROCS=3 PET_NNODES=3 PET_NODE_RANK=1 PET_MASTER_ADDR=a",
    ],
)
def test_a_launcher_on_each_node_finds_its_place(launcher, words):
    assert places(launcher, words, "-n", 2) == ["2/6 on 1 at a", "3/6 on 1 at a"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{PBS} {PALS} PALS_LOCAL_SIZE=2", "`mpiexec --ppn 1`"),
        (f"{JSRUN} JSM_NAMESPACE_LOCAL_SIZE=3", "`jsrun -r 1 -a 1`"),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=2", "--tasks-per-node=1"),
        (f"{PBS} ALPS_APP_PE=3", "`aprun -N 1`"),
        (f"{PBS} PBS_TASKNUM=3 PBS_VNODENUM=1", "`pbsdsh -u`"),
        (f"{LSF} LSF_PM_TASKID=4", "`blaunch -z"),
        (PALS, "give that number in --nnodes"),
        ("PMI_RANK=1 PMI_SIZE=2", "the same --master-addr"),
        ("PBS_NODENUM=0 PBS_TASKNUM=00000002", "in PBS_NODEFILE"),
        ("MP_CHILD=0 MP_PROCS=2", "MP_CHILD=0 looks like a rank of a starter"),
        ("PBS_NODEFILE=absent", '"absent", which cannot be read'),
        (f"{PBS} PET_NNODES=4", "PBS_NODEFILE has only 3"),
        ("LSB_HOSTS='a -oProxyCommand=x'", "is not a host's name"),
        (f"LSB_HOSTS='a {socket.gethostname()}'", "is not the first host in LSB_HOSTS"),
    ],
)
def test_what_cannot_be_one_job_is_refused(launcher, words, message):
    # Only a real run stops for a missing address.
    flags = ["--dry-run"] if "master-addr" not in message else []
    result = launcher.run(*flags, "true", env=variables(words))
    assert result.returncode == 2
    assert message in result.stderr
    assert places(launcher, words, "--standalone") == ALONE


def test_pbsdsh_on_the_slots_of_one_node_is_refused(launcher):
    Path("nodes").write_text("a\na\n")
    result = launcher.run("--dry-run", "true", env=variables(f"{PBS} PBS_TASKNUM=00000002"))
    assert result.returncode == 2
    assert "which of the 2 slot(s) in PBS_NODEFILE" in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        "RANK=1 WORLD_SIZE=2",
        "SKYPILOT_NODE_RANK=0 SKYPILOT_NUM_NODES=2",
        "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_NUM_NODES=4",
    ],
)
def test_a_rank_that_the_launcher_does_not_use_is_mentioned(launcher, words):
    result = launcher.run("--num_processes", 2, "true", env=variables(words))
    assert result.returncode == 0
    assert result.stderr.count("give them as --node-rank and --nnodes") == 1


def test_a_pair_that_may_be_the_programs_own_only_gets_a_warning(launcher):
    result = launcher.run("true", env=variables("ADAPTER_RANK=8 ADAPTER_SIZE=64"))
    assert result.returncode == 0
    assert result.stderr.count("ADAPTER_RANK=8 looks like a rank") == 1
