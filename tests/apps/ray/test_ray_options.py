"""What `xlaunch ray` settles before it needs Ray."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jobs import PATIENCE


@pytest.fixture
def ray(xlaunch):
    def run(*arguments, **variables):
        return subprocess.run(
            [xlaunch, "ray", *arguments],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


def test_own_flags_mix_with_those_of_run_and_end_at_the_program(ray):
    words = ["-n", "2", "--address=h:1", "--tee", "3", "--results", "out", "--seed", "5"]
    plan = json.loads(ray("--dry-run", *words, "./train", "--results", "theirs").stdout)
    assert plan["arguments"] == ["--tee=3", "--", "./train", "--results", "theirs"]
    assert (plan["address"], plan["results"]) == ("h:1", str(Path.cwd() / "out"))
    assert tomllib.loads(plan["config"])["training"] == {"seed": 5}


def test_what_ray_decides_is_dropped_from_a_file_with_a_note(ray):
    Path("xlaunch.toml").write_text('[hardware]\ngpus = [5]\n[env]\nCUDA_VISIBLE_DEVICES = "5"\n')
    result = ray("--dry-run", "true")
    assert "xlaunch.toml:2: hardware.gpus is not used" in result.stderr
    assert "env.CUDA_VISIBLE_DEVICES is not used" in result.stderr
    assert tomllib.loads(json.loads(result.stdout)["config"]) == {"version": 1}


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ([], "auto"),
        (["--backend=nccl"], "cuda"),
        (["-n", "cpu"], "cpu"),
        (["--pjrt-plugin=on_the_nodes.so"], "xla"),
    ],
)
def test_the_device_is_left_to_the_cluster_unless_a_setting_needs_one(ray, flags, device):
    assert json.loads(ray("--dry-run", *flags, "true").stdout)["device"] == device


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--node-rank", "1"], "--node-rank"),
        (["--nnodes", "2:3"], "cannot grow or shrink"),
        (["--hosts", "a,b"], "--hosts"),
        (["--gpus", "0"], "--gpus"),
        (["--rdzv-endpoint", "h:1"], "--rdzv-endpoint"),
        (["--device", "tpu"], "TPU"),
        (["--cpus-per-process", "0"], "--cpus-per-process"),
        (["--resources", "disk"], "NAME=AMOUNT"),
        (["--resources", "GPU=1"], "Ray's own"),
        (["--address", "--results=x"], "--address needs a value"),
    ],
)
def test_refused_by_name(ray, flags, named):
    result = ray("--dry-run", *flags, "true")
    assert result.returncode == 2
    assert named in result.stderr


def test_a_python_without_ray(ray):
    Path("python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    Path("python").chmod(0o755)
    result = ray("true", PYTHON_EXEC="./python")
    assert result.returncode == 2
    assert "set PYTHON_EXEC" in result.stderr
