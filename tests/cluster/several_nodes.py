"""Several launchers of one job, each with a log that can be read while it runs."""

import json
from pathlib import Path

import pytest
from jobs import PATIENCE, free_port, wait_for

# Far beyond the tests' patience, so that a test which sits one out fails.
NEVER = 9999

TEXT = Path(__file__).parents[1] / "runtime" / "fixtures" / "text.txt"
GPT = ["--data", TEXT, "--layers", 1, "--width", 4, "--context", 8, "--batch-size", 7]
# The same on any number of nodes, as it changes the rounding.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def logged(folder="out"):
    """The whole lines of a training's metrics so far."""
    file = Path(folder, "metrics.jsonl")
    text = file.read_text() if file.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def assert_on_the_undisturbed_curve(launcher, gpt):
    steps = len(logged())
    assert [line["step"] for line in logged()] == list(range(1, steps + 1))
    straight = launcher.start(*gpt, "--out", "straight", env=ONE_THREAD)
    wait_for(lambda: len(logged("straight")) >= steps)
    straight.kill()
    expected = [line["loss"] for line in logged("straight")[:steps]]
    assert [line["loss"] for line in logged()] == pytest.approx(expected, abs=1e-4)


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


class Node:
    def __init__(self, launcher, arguments, **options):
        self.log = Path(f"launcher{len(launcher.started)}.log")
        with self.log.open("w") as log:
            self.process = launcher.start(*arguments, stdout=log, stderr=log, **options)

    @property
    def text(self):
        return self.log.read_text()

    def wait_to_say(self, words, times=1):
        wait_for(lambda: self.text.count(words) >= times or self.process.poll() is not None)
        assert self.text.count(words) >= times, self.text

    def finish(self):
        return self.process.wait(PATIENCE)


class Job:
    """`job.start(...)` adds a launcher that has the job's flags."""

    def __init__(self, launcher, nodes, *flags, address="127.0.0.1", port=None):
        self.launcher = launcher
        self.port = port or free_port()
        self.flags = ["--nnodes", nodes, "--rdzv-endpoint", f"{address}:{self.port}"]
        self.flags += ["--grace-period", NEVER, "--join-timeout", NEVER, "--node-timeout", NEVER]
        self.flags += flags

    def start(self, *arguments, rank=None, **options):
        number = [] if rank is None else ["--node-rank", rank]
        return Node(self.launcher, [*self.flags, *number, *arguments], **options)

    def start_each(self, *commands):
        return [self.start(*command, rank=rank) for rank, command in enumerate(commands)]


def exit_codes(nodes):
    codes = [node.finish() for node in nodes]
    print(*(node.text for node in nodes), sep="----\n")
    return codes
