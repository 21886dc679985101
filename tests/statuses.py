"""What the tests of `xlaunch status` share."""

import json
import os
import select
from pathlib import Path

from jobs import PATIENCE


def write_log(folder, lines):
    """Takes objects, or the file's own text or bytes."""
    if not isinstance(lines, str | bytes):
        lines = "".join(json.dumps(line) + "\n" for line in lines)
    path = Path(folder, "metrics.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lines if isinstance(lines, bytes) else lines.encode())
    return path


def write_attempt(folder, number, **facts):
    """As docs/run-record.md describes it. With no `end` it counts as running for a while."""
    path = Path(folder, "attempts", str(number), "rank0.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_text(json.dumps({"version": 1, "run_id": "r"} | facts))
    path.with_suffix(".new").replace(path)
    if "end" not in facts:
        beat = path.stat().st_mtime + PATIENCE
        os.utime(path, (beat, beat))
    return path


def status_text(launcher, *arguments, **options):
    result = launcher.run(*arguments, command="status", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def status_of(launcher, *arguments, **options):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    text = status_text(launcher, "--json", *arguments, **options)
    return json.loads(text, parse_constant=refuse)


class Watch:
    """`xlaunch status --watch --json`, on a pipe."""

    def __init__(self, launcher, *arguments):
        self.process = launcher.start(
            "--watch", "--json", *arguments, command="status", text=False, bufsize=0
        )

    def until(self, condition):
        """The next update that meets it."""
        while True:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0]
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            if condition(update := json.loads(line)):
                return update

    def last(self):
        """Waits for it to end by itself."""
        output, errors = self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0, errors
        return json.loads(output.splitlines()[-1])
