"""Prints what ten times the parameter tensors, samples and log output cost, on 2 CPU ranks."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / "build/bin"
RUN = [BIN / "xlaunch", "run", "--config", "/dev/null", "--device", "cpu", "-n", "2"]


def report_of(*command):
    return json.loads(subprocess.run([*RUN, *command], check=True, stdout=subprocess.PIPE).stdout)


def step_ms(sharding, tensors):
    workload = {60: "deep10", 600: "deep100"}[tensors]
    step = [BIN / "bench_step", "--workload", workload, "--seconds", "0.5"]
    return report_of("--sharding", sharding, *step)["step_us"] / 1000


def forward(megabytes):
    """The launcher's time in ms and peak memory in MB, while each rank prints so much."""
    script = f"yes a line of forty bytes, or thereabouts | head -c {megabytes}000000"
    script += "; grep VmHWM /proc/$PPID/status >&2"
    start = time.perf_counter()
    with open(os.devnull, "wb") as nowhere:
        command = [*RUN, "--rank-prefix", "sh", "-c", script]
        done = subprocess.run(command, check=True, stdout=nowhere, stderr=subprocess.PIPE)
    return 1000 * (time.perf_counter() - start), int(done.stderr.split()[-2]) * 1024 / 1e6


COSTS = [
    ("60 tensors under ddp, ms a step", 60, lambda n: step_ms("ddp", n)),
    ("60 tensors under zero3, ms a step", 60, lambda n: step_ms("zero3", n)),
    (
        "A million samples, ms an epoch",
        10**6,
        lambda n: 1000 * report_of(BIN / "bench_loader", str(n))["seconds"],
    ),
    ("20 MB of output a rank, ms", 20, lambda n: forward(n)[0]),
    ("20 MB of output a rank, the launcher's MB", 20, lambda n: forward(n)[1]),
]

if __name__ == "__main__":
    print("| | Once | Ten times | Ratio (target: about 10) |\n| --- | --- | --- | --- |")
    for name, size, cost in COSTS:
        pairs = [(cost(size), cost(10 * size)) for _ in range(5)]  # in turns, against drift
        once, tenfold = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(large / small for small, large in pairs)
        print(f"| {name} | {once:.1f} | {tenfold:.1f} | {ratio:.1f} |", flush=True)
