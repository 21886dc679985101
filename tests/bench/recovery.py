"""Measures a restart, the naming of a frozen rank, and the stall of a save, on 2 CPU ranks."""

import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from jobs import Launcher, wait_for

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = REPOSITORY / "build" / "bin"
HANG_TIMEOUT = 3


def start_training(launcher, *flags):
    out = Path(tempfile.mkdtemp(dir="."))
    arguments = ["--data", REPOSITORY / "docs", "--out", out, "--steps", 10**6, "--save-every", 10]
    job = launcher.start("-n", 2, *flags, BIN / "train_gpt", *arguments)
    log = out / "metrics.jsonl"
    wait_for(lambda: log.exists() and log.read_text().count("\n") > 25)
    return job


def restart_seconds(launcher):
    """From the kill until the new ranks have logged an update."""
    job = start_training(launcher, "--max-restarts", 1)
    victim = launcher.ranks()[1]
    start = time.monotonic()
    os.kill(victim, signal.SIGKILL)
    next(line for line in job.stderr if "resumed at step" in line)
    next(line for line in job.stderr if line.startswith("step "))
    return time.monotonic() - start


def seconds_past_the_time_out(launcher):
    job = start_training(launcher, "--hang-timeout", HANG_TIMEOUT)
    victim = launcher.ranks()[1]
    start = time.monotonic()
    os.kill(victim, signal.SIGSTOP)
    next(line for line in job.stderr if "is stopped" in line)
    return time.monotonic() - start - HANG_TIMEOUT


def with_launcher(measure):
    with contextlib.closing(Launcher(BIN / "xlaunch")) as launcher:
        return measure(launcher)


def main():
    with tempfile.TemporaryDirectory(dir=REPOSITORY / "build") as folder, contextlib.chdir(folder):
        for measure in (restart_seconds, seconds_past_the_time_out):
            times = [with_launcher(measure) for _ in range(5)]
            print(
                f"{measure.__name__}: median {statistics.median(times):.2f}, most {max(times):.2f}"
            )
        print(with_launcher(lambda launcher: launcher.run("-n", 2, BIN / "bench_save", ".")).stdout)


if __name__ == "__main__":
    main()
