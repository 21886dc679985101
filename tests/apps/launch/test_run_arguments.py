"""The command line of `xlaunch run`, and finding the program."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import python, sh

PRINT_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"


def call(xlaunch, *words):
    return subprocess.run([xlaunch, *words], capture_output=True, text=True)


def test_version_and_help(xlaunch):
    assert call(xlaunch, "--version").stdout.startswith("xlaunch 0.")
    assert "config" in call(xlaunch, "--help").stdout
    assert call(xlaunch).returncode == 2
    text = call(xlaunch, "run", "--help").stdout
    assert "--nproc-per-node" in text
    assert "fp32|bf16|fp16" in text
    assert "--logs-specs" not in text


def test_unknown_command(xlaunch):
    result = call(xlaunch, "rnu", "true")
    assert result.returncode == 2
    assert 'did you mean "run"' in result.stderr


def test_needs_neither_libtorch_nor_an_environment(xlaunch):
    result = subprocess.run(
        [xlaunch, "run", "--device", "cpu", *sh("cat /proc/$PPID/maps")],
        env={},
        capture_output=True,
        text=True,
    )
    assert str(xlaunch) in result.stdout
    assert "libtorch" not in result.stdout


def test_parsing_stops_at_the_program(launcher):
    words = ["--mo", "0.9", "--help", "-n", "3", "--x=a b", "", "$$", "'\"", "--", "[a,b]", "é\n"]
    result = launcher.run("-n", 2, *python(PRINT_ARGUMENTS), *words)
    assert [json.loads(line) for line in result.stdout.splitlines()] == [words, words]


def test_program_keeps_the_name_it_was_given(launcher):
    assert launcher.run(*sh("echo $0")).stdout == "sh\n"


@pytest.mark.parametrize(
    "flags",
    [
        "-n 3",
        "-n3",
        "-n=3",
        "--nproc-per-node 3",
        "--nproc_per_node=3",
        "--nproc 3",
        "-n 1 -n 3",
        "-n 3 --",
        "--deterministic -n 3",
        "--standalone --nnodes=1:1 -n 3",
        "--rdzv_backend=c10d --rdzv_endpoint=localhost:0 -n 3",
        "--monitor-interval 5 --start-method spawn --signals-to-handle SIGTERM,SIGUSR1 -n 3",
    ],
)
def test_spellings(launcher, flags):
    assert [worker["argv"] for worker in launcher.plan(*flags.split(), "prog")] == [["prog"]] * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name the program"),
        ("-n", "needs a value"),
        ("--role --dry-run true", "--role needs a value"),
        ("-n 0 true", "from 1 to 1024"),
        ("-n two true", '"two"'),
        ("--precison bf16 true", 'did you mean "--precision"'),
        ("--precision fp8 true", "fp32, bf16 or fp16"),
        ("--deterministic=maybe true", "true or false"),
        ("--master 1 true", "--master-addr or --master-port"),
        ("--json true", "--json needs --dry-run"),
        ("--config absent.toml true", "absent.toml"),
        ("-m --no-python x", "--module cannot go with"),
        ("--nnodes 1:4 true", "--master-addr"),
        ("--nnodes 4:2 true", "the smaller first"),
        ("--nnodes 0:2 true", "from 1 to 65536"),
        ("--nnodes 2 true", "--master-addr"),
        ("--nnodes 2 --node-rank 2 true", "node 2 is not in a job of 2"),
        ("--nnodes 2 --backend shm true", "shm works on one node"),
        ("--nnodes 2 --standalone true", "keep one of the two"),
        ("--rdzv-conf is_host=1 true", "needs --rdzv-backend c10d"),
        ("--rdzv-endpoint ::1:5 true", "[brackets]"),
        ("--start-method fork true", "--start-method"),
        ("--signals-to-handle SIGALRM true", "--signals-to-handle"),
        ("--logs-specs x true", "--logs-specs is a torchrun option"),
        ("--virtual_local_rank true", "--virtual-local-rank is a torchrun option"),
        ("--device cpu --backend nccl true", "needs the device cuda"),
        ("--device cpu --gpus 0 true", "needs the device cuda"),
        ("--tee 4 true", "--tee cannot be"),
        ("--local-ranks-filter one true", "it takes local ranks"),
        ("--log-line-prefix-template ${rnk} true", "${rnk}"),
        ("--log-dir /dev/null/logs true", "another --log-dir"),
        ("--log-dir s3://b/x true", "s3://b/x is a URL"),
    ],
)
def test_refusals(launcher, words, message):
    result = launcher.run(*words.split())
    assert result.returncode == 2
    assert message in result.stderr


def test_precedence(launcher):
    def count(*flags, **variables):
        return len(launcher.plan(*flags, "prog", env=variables))

    assert count() == 1
    Path("xlaunch.toml").write_text("[hardware]\nprocesses = 2\n")
    assert count() == 2
    assert count(PET_NPROC_PER_NODE="3") == 3
    assert count(PET_NPROC_PER_NODE="3", XLAUNCH_NPROC_PER_NODE="4") == 4
    assert count("-n", 5, PET_NPROC_PER_NODE="3", XLAUNCH_NPROC_PER_NODE="4") == 5


def test_pet_variables_stand_in_for_torchrun_flags(launcher):
    variables = {"PET_NNODES": "2:2", "PET_RDZV_ENDPOINT": "head:77", "PET_ROLE": "actor"}
    (worker,) = launcher.plan("--master-port", 88, "prog", env=variables)
    names = ("WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "ROLE_NAME")
    assert [worker["env"][name] for name in names] == ["2", "head", "88", "actor"]
    assert "PET_RDZV_CONF" in launcher.run("true", env={"PET_RDZV_CONF": "a=1"}).stderr


def test_standalone_overrides_a_cluster_in_the_file(launcher):
    Path("xlaunch.toml").write_text('[cluster]\nnodes = 4\nnode_rank = 2\nmaster_addr = "head"\n')
    result = launcher.run("--standalone", *sh("echo $WORLD_SIZE $MASTER_ADDR"))
    assert (result.stdout, result.stderr) == ("1 127.0.0.1\n", "")


def test_python_programs(launcher):
    variables = {"PYTHON_EXEC": sys.executable}
    Path("show.py").write_text(PRINT_ARGUMENTS)
    Path("show").write_text(PRINT_ARGUMENTS)
    for words in (["show.py"], ["-m", "show"], ["--run-path", "show"]):
        assert launcher.run(*words, "-m", env=variables).stdout == '["-m"]\n'
    assert launcher.plan("show.py", env=variables)[0]["argv"] == [sys.executable, "-u", "show.py"]
    assert launcher.plan("--no-python", "./show.py")[0]["argv"] == ["./show.py"]
    assert launcher.plan("SHOW.PY")[0]["argv"][1:] == ["-u", "SHOW.PY"]


@pytest.mark.parametrize(
    ("name", "text", "mode", "code", "message"),
    [
        ("./absent", "", 0o755, 127, "no such file"),
        ("absent.py", "", 0o755, 127, "no such file"),
        ("absent", "", 0o755, 127, "not on PATH"),
        ("train", "#!/bin/sh\n", 0o755, 127, "write ./train"),
        ("./train", "#!/bin/sh\n", 0o644, 126, "chmod +x"),
        ("./train", "\0\1", 0o755, 126, "#! line"),
        ("./train", "#!/bin/sh\r\n", 0o755, 127, "interpreter is missing"),
        ("/", "", 0o755, 126, "folder"),
    ],
)
def test_program_that_cannot_run(launcher, name, text, mode, code, message):
    Path("train").write_text(text)
    Path("train").chmod(mode)
    result = launcher.run("-n", 2, "--max-restarts", 3, name)
    assert result.returncode == code
    assert result.stderr.count(message) == 1
