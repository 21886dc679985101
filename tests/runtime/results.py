"""Reading what a training program wrote."""

import json
from pathlib import Path


def metrics(folder="."):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def losses(folder="."):
    return [line["loss"] for line in metrics(folder)]
