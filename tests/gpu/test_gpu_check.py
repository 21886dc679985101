"""scripts/gpu-check.sh, rehearsed on a simulated GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/gpu-check.sh"


def rehearse(programs, *stages):
    result = subprocess.run(
        [SCRIPT, "--simulated", "--results", "the results", *stages],
        env=os.environ | {"XLAUNCH_TEST_BIN_DIR": str(programs)},
        capture_output=True,
        text=True,
    )
    lines = Path("the results/summary.txt").read_text().splitlines()
    return result, [line.partition(" on a simulated GPU")[0] for line in lines]


LONG = [pytest.param(stage, marks=pytest.mark.full) for stage in ("nccl", "parity", "recovery")]


@pytest.mark.parametrize("stage", [*LONG, "bench"])
def test_a_stage_passes(xlaunch, stage):
    result, verdicts = rehearse(xlaunch.parent, stage)
    assert (result.returncode, verdicts) == (0, [f"{stage}: passed"]), result.stdout
    assert "\npassed: " in "\n" + Path(f"the results/{stage}.log").read_text()


@pytest.mark.full
def test_the_xla_stage_passes_on_the_cpu_plugin(xlaunch, pjrt_plugin):
    result, (verdict,) = rehearse(xlaunch.parent, "--pjrt-plugin", pjrt_plugin, "xla")
    assert result.returncode == 0, result.stdout
    assert verdict.startswith("xla: passed on xla_cpu_pjrt.so")
    assert result.stdout.count("passed: training_on_xla") == 2


def test_the_xla_stage_needs_a_plugin_and_finds_that_of_jax():
    def check():
        variables = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": "packages"}
        command = [SCRIPT, "--results", "results", "xla"]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    without = check()
    assert without.returncode == 1
    assert "xla: NOT RUN" in without.stdout
    assert "jax-cuda13-pjrt" in without.stdout
    Path("packages/jax_plugins/xla_cuda12").mkdir(parents=True)
    Path("packages/jax_plugins/xla_cuda12/xla_cuda_plugin.so").touch()
    assert "xla: FAILED on xla_cuda_plugin.so" in check().stdout


def test_a_failed_check_or_stage_does_not_stop_the_rest(xlaunch, tmp_path):
    Path("bin/sim").mkdir(parents=True)
    Path("bin/xlaunch").symlink_to(xlaunch)
    Path("bin/sim/train_gpt").symlink_to("/bin/false")
    Path("mock_nvml").symlink_to(xlaunch.parents[1] / "mock_nvml")
    result, verdicts = rehearse(tmp_path / "bin", "recovery", "nccl")
    assert (result.returncode, verdicts) == (1, ["recovery: FAILED", "nccl: FAILED"])
    assert Path("the results/recovery.log").read_text().count("\nFAILED: ") == 5
