"""Measures `xlaunch status` on a log of a million lines, each with a time and five metrics.

The time is the median of whole commands, with the log in the page cache. It fails if one takes over
a second.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
LONGEST_SECONDS = 1
LINES = 1_000_000


def write_log(path: Path) -> None:
    noise = random.Random(0)
    start = time.time() - LINES / 100
    with path.open("w") as file:
        for step in range(1, LINES + 1):
            line = {
                "step": step,
                "loss": 1.5 + 30 / math.sqrt(step + 50) + noise.gauss(0, 0.05),
                "accuracy": step / (step + 1e5) * noise.uniform(0.95, 1),
                "lr": 3e-4 * (1.1 + math.cos(math.pi * step / LINES)),
                "grad_norm": noise.lognormvariate(0, 0.3),
                "tokens": 4096 * step,
                "_timestamp": round(start + step / 100, 3),
            }
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


def seconds_for(command: list[str | Path]) -> float:
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    seconds = time.perf_counter() - start
    if str(LINES) not in output:
        sys.exit(f"the last step is missing from:\n{output}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xlaunch", type=Path, default=REPOSITORY / "build/bin/xlaunch")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "metrics.jsonl")
        write_log(log)
        print(f"{LINES} lines, {log.stat().st_size / 1e6:.0f} MB")
        forms = {"text": [], "--json": ["--json"], "--plot": ["--plot", f"{folder}/plot.svg"]}
        for name, flags in forms.items():
            command = [options.xlaunch, "status", folder, *flags]
            seconds = statistics.median(seconds_for(command) for _ in range(options.runs))
            print(f"{name:8}{seconds:6.3f} s")
            slowest = max(slowest, seconds)
    if slowest > LONGEST_SECONDS:
        sys.exit(f"that is over {LONGEST_SECONDS} s")


if __name__ == "__main__":
    main()
