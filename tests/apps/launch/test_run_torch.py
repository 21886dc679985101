"""Beside the real torchrun, and with real torch.distributed programs."""

import re
import subprocess
import sys
from pathlib import Path

from jobs import PATIENCE, PROGRAMS, free_port, sh

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
SCRIPT = PROGRAMS / "all_reduce.py"
PYTHON = {"PYTHON_EXEC": sys.executable}


def variables(file):
    return dict(entry.split("=", 1) for entry in Path(file).read_text().split("\0")[:-1])


def test_worker_variables_match_torchrun(launcher):
    flags = ["--nproc_per_node=2", "--max_restarts=3", "--role=actor", "--rdzv_id=job"]
    flags += ["--master_addr=127.0.0.1", f"--master_port={free_port()}", "--no_python"]
    subprocess.run(sh("env -0 > plain"), check=True)
    subprocess.run([*TORCHRUN, *flags, *sh("env -0 > theirs$RANK")], check=True, timeout=PATIENCE)
    assert launcher.run(*flags, *sh("env -0 > ours$RANK")).returncode == 0
    for rank in (0, 1):
        theirs, ours = variables(f"theirs{rank}"), variables(f"ours{rank}")
        added = theirs.keys() - variables("plain").keys()
        added.discard("TORCHELASTIC_SIGNALS_TO_HANDLE")  # torchrun's note to itself
        assert {"RANK", "ROLE_NAME", "TORCHELASTIC_RUN_ID"} <= added
        for name in ("TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_USE_AGENT_STORE", "OMP_NUM_THREADS"):
            assert ours[name]
            added.remove(name)
        assert {name: ours.get(name) for name in added} == {name: theirs[name] for name in added}


def test_every_torchrun_flag_is_known(launcher):
    text = subprocess.check_output([*TORCHRUN, "--help"], text=True)
    headings = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
    flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(headings)))
    assert {"--nproc_per_node", "-r", "--numa-binding"} <= flags
    for flag in flags:
        assert "unknown flag" not in launcher.run("--dry-run", flag, "1", "prog").stderr


def test_script_fails_is_reported_and_restarts(launcher):
    result = launcher.run("-n", 2, "--max-restarts", 1, SCRIPT, "--fail-once", env=PYTHON)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("rank 1 of 2: 3\n") == 2
    assert re.search(r"xlaunch: rank 1 .*\n +ValueError: the batch is empty\n", result.stderr)


def test_two_nodes_on_loopback(launcher):
    flags = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    jobs = [launcher.start(*flags, "--node-rank", node, SCRIPT, env=PYTHON) for node in (0, 1)]
    for node, job in enumerate(jobs):
        result = launcher.finish(job)
        assert result.returncode == 0, result.stderr
        assert f"rank {node} of 2: 3\n" in result.stdout
