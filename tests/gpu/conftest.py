"""Fixtures for jobs on simulated GPUs."""

from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/with-simulated-gpus.sh"


@pytest.fixture
def with_gpus(xlaunch):
    """The words that put a command on a host with so many GPUs."""
    return lambda count: ["env", f"XLAUNCH_TEST_BIN_DIR={xlaunch.parent}", SCRIPT, str(count)]


@pytest.fixture
def simulated(xlaunch):
    """The path of a program that is linked to the simulator."""
    return (xlaunch.parent / "sim").joinpath


@pytest.fixture
def on_gpus(launcher, with_gpus):
    """Runs a job with a rank on each of so many GPUs, and requires its exit code."""

    def run(count, *arguments, exit_code=0, under=(), **options):
        result = launcher.run(*arguments, through=[*with_gpus(count), *under], **options)
        assert result.returncode == exit_code, result.stdout + result.stderr
        assert launcher.living() == []
        return result

    return run
