"""Runs xlaunch and PyTorch's stack in turns, and prints the tables of docs/performance.md.

A ratio is the median of the ratios within each round, as the machine's speed drifts between rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

from chart import draw

HERE = Path(__file__).resolve().parent
WORKLOADS = ["mlp", "wide", "gpt"]
PEERS = {"accelerate": "accelerate", "tuned DDP": "ddp", "FSDP2": "fsdp2"}
TARGETS = {
    ("accelerate", "xlaunch"): [8, 3, 1.45],
    ("tuned DDP", "xlaunch"): [5, 1.5, 1.15],
    ("FSDP2", "xlaunch zero3"): [8, 2, 1.7],
    ("floor", "xlaunch"): [0.85, 0.90, 0.95],
    ("floor with malloc", "xlaunch"): [None] * 3,
}
FLOORS = [
    ("On 2 ranks", 2, [], [0.85, 0.90, 0.95]),
    ("On 2 ranks, with barriers in the floor", 2, ["--floor-waits"], [None] * 3),
    ("On 1 rank", 1, [], [0.98] * 3),
]
ALL_REDUCE_TARGETS = {4: 50, 1024: 6, 25600: 3.5}
FIRST_ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
print("reduced", flush=True)
dist.destroy_process_group()
"""


class Bench:
    def __init__(self, options):
        self.options = options
        self.launcher = [options.launcher, "run", "--device", options.device]

    def launch(self, ranks, *command):
        words = [str(word) for word in (*self.launcher, "-n", ranks, *command)]
        output = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True)
        return [json.loads(line) for line in output.stdout.splitlines() if line.startswith("{")]

    def step(self, workload, *flags, ranks=None, arguments=()):
        program = [self.options.bin / "bench_step", "--workload", workload]
        program += ["--seconds", self.options.seconds, *arguments]
        return self.launch(ranks or self.options.ranks, *flags, *program)[0]

    def peer(self, name, workload):
        arguments = [
            "--peer",
            PEERS[name],
            "--seconds",
            self.options.seconds,
            "--workload",
            workload,
        ]
        return self.launch(self.options.ranks, HERE / "step_peers.py", *arguments)[0]

    def one_round(self, backwards):
        """Yields each set-up's name and report. Those that are compared run close together."""
        set_ups = {
            "accelerate": partial(self.peer, "accelerate"),
            "tuned DDP": partial(self.peer, "tuned DDP"),
            "xlaunch": self.step,
            "floor": partial(self.step, arguments=["--floor"]),
            "floor with malloc": partial(self.step, arguments=["--floor", "--malloc"]),
            "xlaunch zero3": lambda workload: self.step(workload, "--sharding", "zero3"),
            "FSDP2": partial(self.peer, "FSDP2"),
        }
        if self.options.device != "cpu":
            del set_ups["floor with malloc"]
        if self.options.no_peers:
            set_ups = {name: set_up for name, set_up in set_ups.items() if name not in PEERS}
        for workload in self.options.workload or WORKLOADS:
            for name in reversed(set_ups) if backwards else set_ups:
                yield name, set_ups[name](workload)

    def steps(self):
        times, sizes = defaultdict(lambda: defaultdict(list)), {}
        for number in range(self.options.rounds):
            print(f"Round {number + 1} of {self.options.rounds}", file=sys.stderr)
            for name, report in self.one_round(backwards=number % 2 == 1):
                size = sizes.setdefault(report["workload"], report["parameters"])
                assert size == report["parameters"], f"{name} has another model"
                times[name][report["workload"]].append(report["step_us"] / 1000)
        return times

    def all_reduces(self, ranks):
        times = defaultdict(lambda: defaultdict(list))
        for _ in range(self.options.rounds):
            for backend in ("gloo", "shm"):
                program = self.options.bin / "bench_all_reduce"
                for report in self.launch(ranks, "--backend", backend, program):
                    times[report["kib"]][backend].append(report["us"])
        return times

    def start_ups(self):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]
        python = ["--no-python", sys.executable, "-c", FIRST_ALL_REDUCE]
        theirs = [*torchrun, "--nproc-per-node", "2", *python]
        ours = [*self.launcher, "-n", "2", self.options.bin / "bench_all_reduce", "once"]
        rounds = [(seconds_to_reduce(theirs), seconds_to_reduce(ours)) for _ in range(5)]
        return zip(*rounds, strict=True)


def seconds_to_reduce(command):
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        next(line for line in job.stdout if line.startswith(b"reduced"))
        seconds = time.perf_counter() - start
        job.communicate()
    return seconds


def figure(value):
    return f"{float(f'{value:.3g}'):g}"


def spread(values):
    return f"{figure(statistics.median(values))} ({figure(min(values))}-{figure(max(values))})"


def against(slow, fast, target):
    return judge([a / b for a, b in zip(slow, fast, strict=True)], target)


def judge(ratios, target):
    if target is None:
        return spread(ratios)
    verdict = "met" if statistics.median(ratios) >= target else "**missed**"
    return f"{spread(ratios)}, {verdict} {target}"


def table(*rows):
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]
    print(*lines, "", sep="\n", flush=True)


def report_steps(times, has_targets):
    workloads = list(times["xlaunch"])
    table(
        ["ms a step", *workloads],
        *([name, *(spread(row[w]) for w in workloads)] for name, row in times.items()),
    )
    rows = []
    for (slow, fast), targets in TARGETS.items():
        if fast in times and slow in times:
            cells = [(w, targets[WORKLOADS.index(w)] if has_targets else None) for w in workloads]
            ratios = [against(times[slow][w], times[fast][w], target) for w, target in cells]
            rows.append([f"{slow} / {fast}", *ratios])
    table(["Ratio", *workloads], *rows)


def report_floor(bench):
    def ratios(workload, ranks, flags):
        arguments = ["--beside-floor", *flags]
        runs = [bench.step(workload, ranks=ranks, arguments=arguments) for _ in range(3)]
        return [run["floor_ratio"] for run in runs]

    rows = []
    for name, ranks, flags, targets in FLOORS:
        cells = zip(WORKLOADS, targets, strict=True)
        rows.append([name, *(judge(ratios(w, ranks, flags), target) for w, target in cells)])
    table(["floor / xlaunch, step by step", *WORKLOADS], *rows)


def report_communication(bench):
    rows = []
    for ranks in (2, 8):
        for kib, row in bench.all_reduces(ranks).items():
            ratio = against(row["gloo"], row["shm"], ALL_REDUCE_TARGETS[kib] if ranks == 2 else 1)
            rows.append([str(ranks), str(kib), spread(row["gloo"]), spread(row["shm"]), ratio])
    table(["Ranks", "KiB", "Gloo, µs", "shm, µs", "Ratio"], *rows)
    theirs, ours = bench.start_ups()
    table(
        ["", "torchrun and Python", "xlaunch", "Ratio"],
        ["Seconds to the first all-reduce", spread(theirs), spread(ours), against(theirs, ours, 5)],
    )


def work_in(empty):
    os.chdir(empty)
    os.environ |= {
        "XDG_CONFIG_HOME": empty,  # so that no config file applies
        "PYTHON_EXEC": sys.executable,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "PYTHONWARNINGS": "ignore",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "build/bin")
    parser.add_argument("--launcher", type=Path, help="by default, the one in --bin")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--no-peers", action="store_true", help="time only xlaunch's steps")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="by default, all")
    options = parser.parse_args()
    if options.chart and (options.no_peers or options.workload):
        parser.error("the chart needs the peers and every workload")
    options.bin = options.bin.resolve()
    options.launcher = (options.launcher or options.bin / "xlaunch").resolve()
    chart = options.chart and options.chart.resolve()

    with tempfile.TemporaryDirectory() as empty:
        work_in(empty)
        bench = Bench(options)
        times = bench.steps()
        peers = "" if options.no_peers else f", PyTorch {version('torch')}"
        print(f"{options.ranks} rank(s) on {options.device}{peers}\n")
        report_steps(times, has_targets=options.device == "cpu")
        if chart:
            shown = [*PEERS, "xlaunch", "xlaunch zero3"]
            medians = {w: {n: statistics.median(times[n][w]) for n in shown} for w in WORKLOADS}
            chart.write_text(draw(medians))
        if options.device == "cpu" and not (options.no_peers or options.workload):
            report_floor(bench)
            report_communication(bench)


if __name__ == "__main__":
    main()
