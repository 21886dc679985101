"""How --profile is read, and passed on."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
from jobs import PROGRAMS

FORMS = [
    (["--profile"], "auto"),
    (["--profile", "--seed", "3"], "auto"),
    (["--profile", "--"], "auto"),
    (["--profile", "20-30"], "20-30"),
    (["--profile=020-119"], "20-119"),
    (["--profile", "--profile", "off"], "off"),
]


@pytest.mark.parametrize(("flags", "value"), FORMS)
def test_the_range_may_be_left_out(launcher, flags, value):
    (worker,) = launcher.plan("-n", 1, *flags, "./2-train", "7-8")
    assert worker["argv"] == ["./2-train", "7-8"]
    assert worker["env"]["XLAUNCH_PROFILE"] == value


@pytest.mark.parametrize("value", ["20", "30-20", "0-5", "1-101", "2:5", "1-2-3", "1-" + "9" * 30])
def test_a_bad_range_is_refused(launcher, value):
    result = launcher.run("--profile", value, "./train")
    assert result.returncode == 2
    assert "a range such as 20-30, from 1 up and at most 100 long" in result.stderr


@pytest.mark.parametrize(("written", "value"), [("true", "auto"), ('"5-9"', "5-9")])
def test_the_config_file(launcher, written, value):
    Path("xlaunch.toml").write_text(f"training.profile = {written}")
    shown = launcher.run("--show", command="config").stdout
    assert tomllib.loads(shown)["training"]["profile"] == value


@pytest.mark.parametrize(("flags", "value"), [FORMS[0], FORMS[3]])
def test_each_command_passes_it_on(launcher, flags, value):
    def output(command, *words):
        result = launcher.run(*words, command=command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    ssh = output("run", "--dry-run", "--hosts", "a,b", *flags, "prog")
    assert ssh.count(f"XLAUNCH_PROFILE={value}") >= 2

    ray = json.loads(output("ray", "--dry-run", *flags, "./train"))
    assert tomllib.loads(ray["config"])["training"] == {"profile": value}

    assert f"--profile={value} " in output("slurm", "--dry-run", *flags, "/bin/sh")

    product = [sys.executable, PROGRAMS / "product.py"]
    output("sweep", "-n", 1, "--set", "seed=1,2", "--out", "sweep", *flags, *product)
    starts = [json.loads(file.read_text()) for file in Path("sweep").glob("*/starts.jsonl")]
    assert [start["XLAUNCH_PROFILE"] for start in starts] == [value, value]
