"""W&B imports our event file, offline, with the script that the manual gives."""

import json
import os
import re
from pathlib import Path

import pytest
from runtime.results import metrics

MANUAL = Path(__file__).parents[3] / "docs" / "trackers.md"

READ_HISTORY = """
import glob, json
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.internal.datastore import DataStore

store = DataStore()
store.open_for_scan(*glob.glob("wandb/latest-run/*.wandb"))
for record in map(Record.FromString, iter(store.scan_data, None)):
    if items := record.history.item:
        print(json.dumps({i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}))
"""


def test_wandb_reads_the_whole_curve_of_a_resumed_run(network, trackers_dir, launcher, xlaunch):
    logger = [xlaunch.with_name("logger"), "out", "saved", 12, 12, "3=rare", "5=save"]
    assert launcher.run(*logger, "7=rare", "9=kill").returncode == 137

    [host] = network(1)
    Path("with_wandb.py").write_text(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1])
    env = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    python = trackers_dir / "python"
    host.run(python, "with_wandb.py", "out", xlaunch, "run", "--device=cpu", *logger, env=env)
    rows = map(json.loads, host.run(python, "-c", READ_HISTORY, env=env).stdout.splitlines())
    assert len(metrics("out")) == 12
    for row, line in zip(rows, metrics("out"), strict=True):
        row["step"] = row.pop("global_step")
        assert {name: row[name] for name in row if name[0] != "_"} == pytest.approx(line, rel=1e-6)
