"""Measures the time and memory that xlaunch and torchrun take to launch two processes.

Time is the median wall time around two `true` processes. Memory is that of the launcher's own
processes while two workers wait: the sum of their peak resident sizes, which counts a shared page
once for each of them, and the sum of their proportional sizes, which divides it among its users.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
UNITS = ("ms", "MB resident", "MB proportional")
FLAGS = ["--nproc-per-node", "2", "--no-python"]
# Otherwise torchrun looks up the name of the host, which a loopback job has no need of.
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]


def median_milliseconds(launcher: list[str], runs: int) -> float:
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        subprocess.run([*launcher, *FLAGS, "true"], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])  # the first run fills the page cache


def proc_number(pid: int, file: str, field: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def megabytes(launcher: list[str]) -> tuple[float, float]:
    with subprocess.Popen(
        [*launcher, *FLAGS, "sh", "-c", "echo $PPID; exec sleep 600"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as job:
        try:
            assert job.stdout is not None
            job.stdout.readline()
            pid = int(job.stdout.readline())  # both workers have now started
            resident = proportional = 0
            while pid != os.getpid():
                resident += proc_number(pid, "status", "VmHWM")
                proportional += proc_number(pid, "smaps_rollup", "Pss")
                pid = proc_number(pid, "status", "PPid")
        finally:
            job.terminate()
    return resident * 1024 / 1e6, proportional * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xlaunch", type=Path, default=REPOSITORY / "build/bin/xlaunch")
    parser.add_argument(
        "--runs", type=int, default=5, help="of torchrun; xlaunch gets 20 times more"
    )
    arguments = parser.parse_args()
    xlaunch = [str(arguments.xlaunch.resolve()), "run"]

    with tempfile.TemporaryDirectory() as empty:
        os.chdir(empty)
        os.environ["XDG_CONFIG_HOME"] = empty  # so that no config file applies
        ours = median_milliseconds(xlaunch, 20 * arguments.runs), *megabytes(xlaunch)
        theirs = median_milliseconds(TORCHRUN, arguments.runs), *megabytes(TORCHRUN)
    for unit, our_cost, their_cost in zip(UNITS, ours, theirs, strict=True):
        figures = {"xlaunch": our_cost, "torchrun": their_cost, "ratio": their_cost / our_cost}
        print(json.dumps({"unit": unit} | {name: round(x, 1) for name, x in figures.items()}))


if __name__ == "__main__":
    main()
