"""The compiler's errors say what `prepare` takes."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from jobs import PATIENCE

SOURCE = Path(__file__).parent / "programs" / "prepare_mistakes.cpp.in"


@pytest.mark.long
def test_each_mistake_gets_one_error_with_its_remedy(xlaunch):
    entries = json.loads((xlaunch.parents[1] / "compile_commands.json").read_text())
    entry = next(e for e in entries if e["file"].endswith("tests/runtime/samplers.cpp"))
    words = shlex.split(entry["command"])
    command = [*words[: words.index("-o")], "-w", "-fsyntax-only", "-x", "c++", SOURCE]
    said = subprocess.run(
        command, cwd=entry["directory"], capture_output=True, text=True, timeout=PATIENCE
    ).stderr

    errors = re.findall(r" error: (.*)", said)
    lines = re.findall(r"\.cpp\.in:(\d+):\d+: +(?:required from here|note: in instantiation)", said)
    expected = {
        number: line.partition("// ")[2]
        for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
        if "runtime.prepare(" in line and "// " in line
    }
    assert list(map(int, lines)) == list(expected), said
    for error, remedy in zip(errors, expected.values(), strict=True):
        assert "prepare() takes" in error
        assert remedy in error
