"""Reading a profile's trace, and checking the printed report against it."""

import itertools
import json
import re
import socket
from collections import Counter, defaultdict
from pathlib import Path

import pytest

WAITING = "waiting for ranks"
PHASES = ["data", "forward", "backward", WAITING, "update", "save"]


def end(event):
    return event["ts"] + event["dur"]


def read_trace(file):
    """Each rank's slices, which must nest within each thread."""
    events = json.loads(Path(file).read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert list(names.values()) == [f"rank {r} ({socket.gethostname()})" for r in range(len(names))]
    slices = [event for event in events if event["ph"] == "X"]
    assert min(event["ts"] for event in slices) == 0
    assert all(event["dur"] > 0 for event in slices if event["name"] in PHASES)
    open_until = defaultdict(list)
    for event in sorted(slices, key=lambda event: (event["ts"], -event["dur"])):
        ends = open_until[event["tid"]]
        ends[:] = [time for time in ends if time > event["ts"]]
        assert all(event["ts"] <= end(event) <= time for time in ends), event
        ends.append(end(event))
    return [[event for event in slices if event["pid"] == pid] for pid in names]


def updates_of(slices):
    return {int(e["name"][7:]): e for e in slices if re.fullmatch(r"update \d+", e["name"])}


def inside(outer, slices, name):
    return [e for e in slices if e["name"] == name and outer["ts"] <= e["ts"] < end(outer)]


def phase_times(slices):
    """Milliseconds in an average update. Each moment goes to the last phase that holds it."""
    updates = list(updates_of(slices).values())
    phases = [event for event in slices if event["name"] in PHASES]
    edges = sorted({time for event in updates + phases for time in (event["ts"], end(event))})
    times = dict.fromkeys([*PHASES, "other"], 0.0)
    for left, right in itertools.pairwise(edges):
        holding = [e["name"] for e in phases if e["ts"] <= left and right <= end(e)]
        times[holding[-1] if holding else "other"] += (right - left) / 1000 / len(updates)
    return times


def check_profile(result, first, last, ranks=2, folder=""):
    """Requires a trace of these updates, and a report that says what it does. Gives the slices."""
    file = Path(folder, f"profile-{first}-{last}.json")
    assert f"the profile of updates {first}-{last} is in {file}," in result.stderr, result.stderr
    trace = read_trace(file)
    assert [list(updates_of(slices)) for slices in trace] == [list(range(first, last + 1))] * ranks

    times = [phase_times(slices) for slices in trace]
    mean = {name: sum(own[name] for own in times) / ranks for name in times[0]}
    rows = re.findall(r"^  ([a-z ]+?) +([\d.]+) ms +([\d.]+)%$", result.stderr, re.MULTILINE)
    assert [name for name, _, _ in rows] == [*mean, "an update"]
    for name, time, share in rows[:-1]:
        assert float(time) == pytest.approx(mean[name], abs=0.0051)
        assert float(share) == pytest.approx(100 * mean[name] / sum(mean.values()), abs=0.101)
    assert sum(float(share) for _, _, share in rows[:-1]) == pytest.approx(100)

    slowest = re.search(r"slowest is rank (\d+) .* with ([\d.]+) ms", result.stderr)
    assert bool(slowest) == (ranks > 1)
    if slowest:
        work = [sum(own.values()) - own[WAITING] for own in times]
        assert work[int(slowest[1])] == pytest.approx(max(work))
        assert float(slowest[2]) == pytest.approx(max(work), abs=0.0051)
    return trace


def count_phases(slices):
    return Counter(event["name"] for event in slices if event["name"] in PHASES)
