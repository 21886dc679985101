"""What `xlaunch status` reads from metrics.jsonl, against Python's json."""

import json
import math
import os
import random
import struct
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import pytest
from statuses import status_of, status_text, write_attempt, write_log

NUMBERS = """0 -0 -0.0 1E5 1e+5 1.5e-7 5e-324 2e-324 1e-999 1e999 -1e999 1.7976931348623157e308
    0.1000000000000000055511151231257827 9007199254740993 123456789012345678901234567890 NaN
    Infinity -Infinity null 01 -01 1. 1.e3 .5 +1 1e 1e+ - -NaN nan inf -inf 0x10 1_0 1.2.3 nul
    --1"""
OTHERS = [
    *['"1.5"', "true", "false", "[]", "{}", '[1, [2, {"a": NaN}], "]"]', '{"step": 9, "x": {}}'],
    *[
        r'"a\"b\\"',
        r'"\u00e9\/"',
        r'"\x"',
        r'"\u12"',
        '"\t"',
        "[1,]",
        '{"a"}',
        "{1: 2}",
        "[",
        "tru",
    ],
]
NAMES = [
    '"a"',
    '"ab"',
    '""',
    r'"\u0061"',
    r'"q\"\\"',
    '"é"',
    r'"\u00e9"',
    r'"\ud83d\ude00"',
    '"step"',
]


def random_line(draw, number):
    def value():
        bits = struct.unpack("d", draw.randbytes(8))[0]
        choices = [NUMBERS.split(), OTHERS, [json.dumps(bits)], [str(draw.randrange(99))]]
        return draw.choice(draw.choices(choices, [2, 1, 3, 3])[0])

    def space():
        return draw.choice(["", "", "", " ", "\t", " \r"])

    # Each value of a name that only this line has is seen in the result.
    names = [f'"only {number}"', *draw.choices(NAMES, k=draw.randrange(4))]
    draw.shuffle(names)
    members = [f"{space()}{name}{space()}:{space()}{value()}{space()}" for name in names]
    line = f"{space()}{{{','.join(members)}}}{space()}"
    if draw.random() < 0.3:
        at = draw.randrange(len(line))
        inserted = draw.choice(["", *'{}[]",:\\0.e- \0'])
        line = line[:at] + inserted + line[at + draw.randrange(2) :]
    return line


def summary_by_python(lines):
    values, steps, count, damaged, step = {}, {}, 0, 0, None
    for text in filter(str.strip, lines):
        try:
            line = dict(json.loads(text, parse_int=float).items())
        except (ValueError, AttributeError):
            damaged += 1
            continue
        count += 1
        given = line.pop("step", None)
        if type(given) is float and abs(given) <= 2**53 and given.is_integer():
            step = int(given)
        for name, value in line.items():
            if value is None or type(value) is float:
                finite = value is not None and math.isfinite(value)
                values.setdefault(name, []).append(value if finite else None)
                steps[name] = count if step is None else step
    metrics = {}
    for name, series in values.items():
        finite = [value for value in series if value is not None]
        metrics[name] = {
            "latest": series[-1],
            "step": steps[name],
            "min": min(finite, default=None),
            "max": max(finite, default=None),
            "count": len(series),
            "not_finite": len(series) - len(finite),
        }
    return {"step": step, "lines": count, "damaged_lines": damaged, "metrics": metrics}


def has_half_a_surrogate_pair(line):
    try:
        json.dumps(json.loads(line), ensure_ascii=False).encode()
    except ValueError as error:
        return isinstance(error, UnicodeError)
    return False


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 30))]
)
def test_lines_are_read_as_python_reads_them(launcher, seed):
    draw = random.Random(seed)
    lines = [random_line(draw, number) for number in range(3000)]
    lines = [line for line in lines if not has_half_a_surrogate_pair(line)]
    lines += ["", "{}", "[1]", "3", '{"a":1}{"a":2}', '{"a":1,}', "text"]
    write_log("run", "\n".join(lines) + "\n")
    expected = summary_by_python(lines)
    assert min(expected["lines"], expected["damaged_lines"]) > 500
    status = status_of(launcher, "run")
    assert {key: status[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("text", "step", "lines", "damaged"),
    [
        ("", 0, 0, 0),
        ('{"step":7}\n{"step":8,"loss":0.', 7, 1, 0),
        ('{"step":7}\n{"step":8}', 8, 2, 0),
        ('{"step":7}\n{"step":8,"lo\0\0\n{"step":9}\r\n{"loss":1}\n', 9, 3, 1),
        ('{"loss":1}\n{"loss":1,"step":"a"}\n', 2, 2, 0),
        pytest.param('{"a":"' + "x" * 3_000_000 + '"}\n{"step":3}\n', 3, 1, 1, id="too long"),
        pytest.param('{"a":' + "[" * 100_000 + "]" * 100_000 + "}\n", 0, 0, 1, id="too deep"),
    ],
)
def test_torn_and_damaged_lines(launcher, text, step, lines, damaged):
    write_log("run", text)
    status = status_of(launcher, "run")
    assert (status["step"], status["lines"], status["damaged_lines"]) == (step, lines, damaged)
    assert ("1 damaged line" in status_text(launcher, "run")) == bool(damaged)


def test_a_long_log_keeps_its_spikes_and_its_rare_metric(launcher):
    noise = random.Random(0)
    lines = [{"step": step, "loss": 2 + noise.random()} for step in range(1, 60_001)]
    lines[20_000]["loss"], lines[40_000]["loss"], lines[50_000]["loss"] = 9, -4, None
    lines[4]["accuracy"] = 0.25
    assert write_log("run", lines).stat().st_size > 2 << 20
    status = status_of(launcher, "run")
    assert (status["lines"], status["damaged_lines"]) == (60_000, 0)
    rows = {
        line.split()[0]: line.split()[1:]
        for line in status_text(launcher, "run").split("\n")
        if line
    }
    assert rows["accuracy"][:2] == ["0.25", "5"]
    *numbers, curve = rows["loss"]
    assert numbers[1:] == ["60000", "-4", "9"]
    for mark, place in {"█": 2 / 6, "▁": 4 / 6, "!": 5 / 6}.items():
        assert curve.count(mark) == 1
        assert curve.index(mark) / len(curve) == pytest.approx(place, abs=0.04)


def test_names_past_the_limit_are_left_out_with_a_note(launcher):
    write_log("run", [{f"m{index}": 1 for index in range(5000)} | {"step": 4}, {"m0": 2}])
    status = status_of(launcher, "run")
    assert (status["step"], len(status["metrics"]), status["metrics"]["m0"]["latest"]) == (
        4,
        4094,
        2,
    )
    assert status["metrics_left_out"]
    assert "over 4094 names" in status_text(launcher, "run", "--metric", "m0")


def test_metrics_are_chosen_by_name(launcher):
    write_log("run", [{"loss": 1, "val/loss": 2, "val/top": 3, "[a,b]": 4, "_timestamp": 5}])
    assert set(status_of(launcher, "run")["metrics"]) == {"loss", "val/loss", "val/top", "[a,b]"}
    chosen = status_of(launcher, "--metric", "val/*", "--metric", "[a,b]", "run")
    assert set(chosen["metrics"]) == {"val/loss", "val/top", "[a,b]"}


def test_names_stay_text(launcher):
    nasty = "\x1b[2J\x1b]0;x\x07\x9b\x7f\r\u202e\u2066\u061c\uffff</text>&'\"]]>"
    folder = Path("sweep", nasty.replace("/", "") + os.fsdecode(b"\xff"))
    name = nasty + "\0\n"
    write_log(folder, json.dumps({name: 1}).encode() + b'\n{"\xc2\x9b\xfe":2,"\\ud800":3}\n')
    hosts = [{"name": nasty, "devices": [nasty]}]
    end = {"state": "failed", "failure": f"first{nasty}\nsecond"}
    write_attempt(folder, 1, hosts=hosts, checkpoints="s3://" + nasty, end=end)

    texts = [launcher.run(folder / "absent", command="status").stderr]
    for shown in (folder, "sweep"):
        texts.append(status_text(launcher, shown, "--plot", "plot.svg"))
        assert r"first\u001b[2J" in texts[-1]
        texts.append(status_text(launcher, shown, "--json"))
        texts.append("".join(ElementTree.parse("plot.svg").getroot().itertext()))
        assert "</text>&'\"]]>" in texts[-1]
    for text in texts:
        assert r"\u202e" in text
        assert {c for c in text if unicodedata.category(c).startswith("C")} <= {"\n"}
    assert set(status_of(launcher, folder)["metrics"]) == {name, "\x9b\ufffd", r"\ud800"}
