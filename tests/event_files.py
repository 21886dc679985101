"""Reading our event files with TensorBoard: its loader, and its server with either back end."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

from jobs import PATIENCE, free_port

PYTHON = os.environ.get("TEST_TENSORBOARD_PYTHON", sys.executable)

READ_ALL = """
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
purge = sys.argv[2] == "True"
events = EventAccumulator(sys.argv[1], {"scalars": 0}, purge_orphaned_data=purge).Reload()
tags = events.Tags()["scalars"]
print(json.dumps({t: [[e.wall_time, e.step, e.value] for e in events.Scalars(t)] for t in tags}))
"""


def stored_curves(folder, purge=False):
    """Each tag's points, as [time, step, value]. What is right unpurged is so in any reader."""
    return json.loads(subprocess.check_output([PYTHON, "-c", READ_ALL, folder, str(purge)]))


def logged_curves(folder):
    """The same, from metrics.jsonl."""
    curves = {}
    for line in map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()):
        time, step = line.pop("_timestamp"), line.pop("step")
        for name, value in line.items():
            curves.setdefault(name, []).append([time, step, value])
    return curves


def untimed(curves):
    return {tag: [point[1:] for point in points] for tag, points in curves.items()}


@contextlib.contextmanager
def tensorboard(folder, back_end):
    """Gives a function that returns the curves on show, or None before it listens."""
    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(page):
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/{page}"
        with opener.open(url, timeout=PATIENCE) as answer:
            return json.load(answer)

    def curves():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            tags = get("tags").get(".", [])
            found = {tag: get(f"scalars?run=.&tag={urllib.parse.quote(tag)}") for tag in tags}
            return {tag: points for tag, points in found.items() if points}

    flags = [f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}", "--reload_interval=1"]
    flags.append(f"--load_fast={ {'rust': 'true', 'python': 'false'}[back_end] }")
    command = [PYTHON, "-m", "tensorboard.main", *flags]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield curves
        finally:
            os.killpg(process.pid, signal.SIGKILL)
