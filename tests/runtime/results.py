"""Reading what a training program wrote."""

import json
import re
from pathlib import Path


def untimed_log(folder="."):
    """The bytes of metrics.jsonl without the times, which alone may differ between equal runs."""
    log = Path(folder, "metrics.jsonl").read_bytes()
    return re.sub(rb',"_timestamp":[\d.]+}$', b"}", log, flags=re.MULTILINE)


def weights_and_log(folder):
    return [Path(folder, "model.safetensors").read_bytes(), untimed_log(folder)]


def metrics(folder="."):
    return [json.loads(line) for line in untimed_log(folder).splitlines()]


def losses(folder="."):
    return [line["loss"] for line in metrics(folder)]
