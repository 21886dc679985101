"""What the tests of `xlaunch sweep` share."""

import csv
import json
import sys
from pathlib import Path

from jobs import PROGRAMS, wait_for

PRODUCT = [sys.executable, PROGRAMS / "product.py"]
GRID = ["--arg", "a=2,3", "--arg", "b=5,7", "--metric", "product"]
PRODUCTS = [["a", "b=5", "b=7", "average"], ["2", "10", "14", "12"], ["3", "15", "21", "18"]]

# train_lra, small enough for a test. Its steps outlast the wait for a first checkpoint.
LRA_GRID = ["--arg", "attention=softmax,nystrom", "--arg", "task=listops,pixel"]
LRA_GRID += ["--metric", "test_accuracy"]
SMALL_LRA = ["--layers", 1, "--width", 16, "--landmarks", 4, "--warmup", 5, "--batch-size", 4]
SMALL_LRA += ["--min-length", 3, "--max-length", 40, "--train-size", 500, "--test-size", 50]
SMALL_LRA += ["--data", ".", "--pool", 7, "--steps", 1000, "--validate-every", 100]


def results(folder="sweep"):
    with Path(folder, "results.csv").open(newline="") as file:
        return list(csv.reader(file))


def starts(folder="sweep"):
    """By run, what rank 0 of product.py noted at each of its starts."""
    # What follows the last newline is still being written.
    return {
        file.parent.name: [json.loads(line) for line in file.read_text().split("\n")[:-1]]
        for file in Path(folder).glob("*/starts.jsonl")
    }


def start_counts():
    return {name: len(lines) for name, lines in starts().items()}


def wait_for_starts(count):
    wait_for(lambda: sum(start_counts().values()) >= count)


def wait_for_half_of_lra():
    """One run has finished, and another has saved but not finished."""

    def is_half_way():
        ends = [
            (run / "xlaunch.exit").read_text()
            for run in Path("sweep").glob("attention=*")
            if list(run.glob("checkpoints/step-*/manifest.json"))
        ]
        return "0\n" in ends and "" in ends

    wait_for(is_half_way)


def check_lra_results(folder="sweep"):
    heading, *rows = results(folder)
    assert heading == ["attention", "task=listops", "task=pixel", "average"]
    assert [row[0] for row in rows] == ["softmax", "nystrom"]
    for attention, *cells, average in rows:
        logs = [
            Path(folder, f"attention={attention},task={task}", "metrics.jsonl").read_text()
            for task in ("listops", "pixel")
        ]
        logged = [json.loads(log.splitlines()[-1])["test_accuracy"] for log in logs]
        assert list(map(float, cells)) == logged
        assert abs(float(average) - sum(logged) / 2) < 1e-12
