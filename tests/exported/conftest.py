"""Fixtures for exported models."""

import os
import subprocess

import pytest
from gpu.conftest import on_gpus, simulated, with_gpus  # noqa: F401
from jobs import PATIENCE
from runtime.conftest import program, train  # noqa: F401


@pytest.fixture
def models_python():
    """Runs a script with the Python that has transformers, and gives its output."""

    def run(*arguments):
        command = [os.environ["TEST_MODELS_PYTHON"], *map(str, arguments)]
        quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
        result = subprocess.run(
            command, env=os.environ | quiet, capture_output=True, text=True, timeout=3 * PATIENCE
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def do(launcher, xlaunch):
    """Takes the words of cases.cpp on model.pt2. Gives the output, or with `fails` the error."""

    def run(*words, flags=(), fails=False, model="model.pt2"):
        result = launcher.run(*flags, xlaunch.parent / "exported_cases", "do", model, *words)
        assert result.returncode == int(fails), result.stdout + result.stderr
        return result.stderr if fails else result.stdout

    return run
