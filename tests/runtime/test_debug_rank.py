"""Training programs under gdb."""

import subprocess
import time
from pathlib import Path

import pytest
from jobs import read_until

TEXT = Path(__file__).parents[2] / "examples"
SMALL = ["--data", TEXT, "--steps", 4, "--batch-size", 4, "--layers", 1, "--width", 32]


@pytest.mark.parametrize("backend", ["shm", pytest.param("gloo", marks=pytest.mark.full)])
def test_breakpoint_outlasts_the_hang_timeout(launcher, train, program, gdb, backend):
    flags = ["--backend", backend]
    train(2, "train_gpt", *SMALL, "--out", "plain", flags=flags)
    Path("xlaunch.toml").write_text("[recovery]\nhang_warning = 0.1\nhang_timeout = 0.5\n")
    command = [program("train_gpt"), *SMALL, "--out", "debugged"]
    job = launcher.start("-n", 2, "--debug-rank", 1, *flags, *command, stdin=subprocess.PIPE)
    # Reading libtorch's symbols would take most of the test's time.
    job.stdin.write("set auto-solib-add off\ntbreak xlaunch::Runtime::backward\nrun\n")
    job.stdin.flush()
    read_until(job.stdout, "Temporary breakpoint 1,")
    time.sleep(2)
    result = launcher.finish(job, "continue\n")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "xlaunch: warning" not in result.stderr
    weights = [Path(run, "model.safetensors").read_bytes() for run in ("plain", "debugged")]
    assert weights[0] == weights[1]


def test_a_crash_stops_at_its_line_and_keeps_its_signal_past_the_handler(launcher, program, gdb):
    command = [program("faulty_training"), "null"]
    job = launcher.start("-n", 2, "--debug-rank", 1, *command, stdin=subprocess.PIPE)
    result = launcher.finish(job, "set auto-solib-add off\nrun\ncontinue\n")
    assert result.returncode == 139
    assert result.stdout.count("return *missing_label;") == 2
    assert "read_label at " in result.stderr.partition("Its stack:")[2]
