"""`xlaunch run` with the flags of `deepspeed`."""

import os
import sys
from pathlib import Path

import pytest
from jobs import sh


@pytest.fixture(autouse=True)
def hostfile(isolated):
    Path("hosts").write_text("a slots=4\nb slots=4\nc slots=2\n")
    Path("one").write_text("far slots=2\n")


def layout(workers):
    """Each node's GPUs, or its number of processes if it leaves them all visible."""
    nodes = {worker["env"]["GROUP_RANK"]: worker["env"] for worker in workers}
    return [env.get("CUDA_VISIBLE_DEVICES", int(env["LOCAL_WORLD_SIZE"])) for env in nodes.values()]


def destinations(launcher, *flags):
    lines = launcher.run("--dry-run", *flags, "prog").stdout.splitlines()
    return [line.split(" 'exec")[0].split()[-1] for line in lines if line.startswith("# ssh")]


@pytest.mark.parametrize(
    ("flags", "hosts", "nodes"),
    [
        ("--num_gpus 3", "", [3]),
        ("--num_gpu=3 --num_nodes 1 --launcher openmpi", "", [3]),
        ("--num_accelerators 2 --num_nodes -1 --include=", "", [2]),
        ("--include localhost:3,1", "", ["1,3"]),
        ("--exclude localhost:0,2", "", ["1,3"]),
        ("-H hosts", "a b c", [4, 4, 2]),
        ("--hostfile hosts --num_nodes 2 --num_gpus 1 --node_rank 0", "a b", [1, 1]),
        ("-H hosts -i c@a", "a c", [4, 2]),
        ("-H hosts -e b:0@c", "a b", ["0,1,2,3", "1,2,3"]),
        ("-H hosts -i b:1,2", "", ["1,2"]),
        ("-H one", "", [2]),
        ("--hostfile /dev/null --num_gpus 2", "", [2]),
        ("-H one --force_multi", "far", [2]),
    ],
)
def test_hosts_and_slots(launcher, mock_gpus, flags, hosts, nodes):
    assert layout(launcher.plan(*flags.split(), "prog", env=mock_gpus("0,1,2,3"))) == nodes
    if "--exclude" not in flags:
        assert destinations(launcher, *flags.split()) == hosts.split()


@pytest.mark.parametrize("flag", ["--include=localhost:1,3", "--exclude=localhost:0,2"])
def test_localhost_wins_over_other_hosts(launcher, mock_gpus, flag):
    gpus = mock_gpus("0,1,2,3")
    assert layout(launcher.plan(flag, "prog", env=gpus | {"LSB_HOSTS": "a b"})) == ["1,3"]
    Path("xlaunch.toml").write_text('cluster.hosts = ["a", "b"]')
    assert layout(launcher.plan(flag, "prog", env=gpus)) == ["1,3"]


def test_sbatchs_exclude_is_pointed_to_a_directive(launcher):
    result = launcher.run("--dry-run", "--exclude", "node3", "true", command="slurm")
    assert result.returncode == 2
    assert "--directive exclude=" in result.stderr


def test_without_ssh_each_host_starts_its_own(launcher):
    workers = launcher.plan("-H", "hosts", "--no_ssh", "--node_rank", 1, "--num_nodes", 2, "prog")
    assert [worker["rank"] for worker in workers] == [4, 5, 6, 7]
    assert workers[0]["env"]["MASTER_ADDR"] == "a"


def test_what_other_hosts_are_given(launcher):
    flags = ["-H", "hosts", "--ssh_port", 2222]
    assert "# ssh -p 2222 " in launcher.run("--dry-run", *flags, "prog").stdout
    assert launcher.plan(*flags, "train.py")[-1]["env"]["PYTHONPATH"].startswith(os.getcwd())
    Path(".deepspeed_env").write_text("A=1\n")
    assert ".deepspeed_env is not read" in launcher.run("--dry-run", *flags, "prog").stderr


def test_a_script_gets_its_local_rank_as_its_first_argument(launcher):
    Path("train.py").write_text("import os, sys; os.write(1, f'{sys.argv[1:]}\\n'.encode())")
    result = launcher.run("--num_gpus", 2, "train.py", "x", env={"PYTHON_EXEC": sys.executable})
    assert sorted(result.stdout.splitlines()) == [f"['--local_rank={n}', 'x']" for n in (0, 1)]


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("--num_gpus 2 --module train x", "-m train --local_rank=1 x"),
        ("-H hosts train.py x", "train.py --local_rank=1 x"),
        ("--num_gpus 2 --no_local_rank train.py x", "train.py x"),
        ("--num_gpus 2 ./train x", "./train x"),
        ("-n 2 train.py x", "train.py x"),
        ("-n 2 --pass-local-rank ./train x", "./train --local_rank=1 x"),
    ],
)
def test_who_gets_the_local_rank(launcher, words, ending):
    assert " ".join(launcher.plan(*words.split())[-1]["argv"]).endswith(ending)


def test_each_rank_logs_to_a_file(launcher):
    result = launcher.run("--num_gpus", 2, "--enable_each_rank_log", "logs", *sh("echo $RANK"))
    assert (result.returncode, result.stdout) == (0, "")
    assert sorted(file.read_text() for file in Path("logs").rglob("stdout.log")) == ["0\n", "1\n"]


def test_a_line_that_may_be_deepspeeds_gets_a_note(launcher):
    def notes(*flags):
        return launcher.run("--dry-run", *flags, "train.py", "--deepspeed", "ds.json").stderr

    assert "--pass-local-rank" in notes("--master_port", 77)
    assert notes("--nproc_per_node", 2) == notes("--no_local_rank") == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num_gpus 0", "from 1 to 1024"),
        ("--num_gpus 2 -n 3", "keep one of the two"),
        ("--num_gpus 2 --include localhost:0", "--include cannot go with --num_gpus"),
        ("-i a -e b -H hosts", "--include cannot go with --exclude"),
        ("--include worker:0", "the only host is localhost"),
        ("--include localhost:first", "write HOST or HOST:0,1"),
        ("--include localhost:", "write HOST or HOST:0,1"),
        ("-H hosts -i c:2", "c has slots 0 to 1"),
        ("-H hosts -e a@b@c", "leaves nothing"),
        ("-H hosts --num_nodes 4", "names 3 host(s)"),
        ("-H hosts --no_ssh", "--node_rank, from 0 to 2"),
        ("-H hosts --launcher slurm", "through ssh"),
        ("-H hosts --launcher_args=-v", "--ssh-command"),
        ("-H absent", "cannot read the hostfile"),
        ("--autotuning tune", "no autotuner"),
        ("--bind_core_list 0-3", "taskset"),
    ],
)
def test_refusals(launcher, flags, message):
    result = launcher.run("--dry-run", *flags.split(), "true")
    assert result.returncode == 2
    assert message in result.stderr
