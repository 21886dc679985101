"""Prints the tables of docs/performance.md for exported models: their steps, and loading one."""

import re
import subprocess
import tempfile
from argparse import Namespace

import torch
import transformers
from compare import HERE, WORKLOADS, Bench, spread, table, work_in
from step_peers import build

BIN = HERE.parents[1] / "build/bin"
ROUNDS = 7


def export(model, file, *examples, **named):
    torch.export.save(torch.export.export(model, examples, named), file)


def report_steps():
    bench = Bench(Namespace(launcher=BIN / "xlaunch", bin=BIN, device="cpu", ranks=2, seconds=2))
    over_cpp, over_python = [], []
    for workload in WORKLOADS:
        net, example, _ = build(workload)
        export(net, "model.pt2", example)
        rounds = [
            (
                bench.step(workload, arguments=["--exported", "model.pt2"]),
                bench.peer("tuned DDP", workload),
            )
            for _ in range(ROUNDS)
        ]
        over_cpp.append(spread([ours["exported_ratio"] for ours, _ in rounds]))
        over_python.append(spread([ours["step_us"] / peer["step_us"] for ours, peer in rounds]))
    table(
        ["An exported model's step, over", *WORKLOADS, "Target"],
        ["the same model in C++", *over_cpp, "1.05"],
        ["Python under tuned DDP", *over_python, "under 1"],
    )


def report_loading():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))
    export(model, "model.pt2", torch.zeros(2, 128, dtype=torch.long))
    weights = sum(parameter.nbytes for parameter in model.parameters())
    cells = {}
    for sharding, ranks in [("ddp", 1), ("ddp", 2), ("zero1", 2), ("zero3", 2), ("zero3", 4)]:
        command = [BIN / "xlaunch", "run", "--device", "cpu", "-n", ranks, "--sharding", sharding]
        command += [BIN / "exported_cases", "do", "model.pt2", "prepare", "peak"]
        output = subprocess.check_output(map(str, command), text=True)
        peak = max(map(int, re.findall(r"peak (\d+)", output)))
        cells[f"{sharding} on {ranks}"] = f"{peak / weights:.2f}"
    table(["", *cells], [f"Peak over {weights / 1e6:.0f} MB of weights", *cells.values()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        work_in(empty)
        report_steps()
        report_loading()
