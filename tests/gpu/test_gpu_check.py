"""scripts/gpu-check.sh, rehearsed on a simulated GPU."""

import os
import subprocess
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


def test_a_failed_check_or_stage_does_not_stop_the_rest(xlaunch, tmp_path):
    Path("bin/sim").mkdir(parents=True)
    Path("bin/xlaunch").symlink_to(xlaunch)
    Path("bin/sim/train_gpt").symlink_to("/bin/false")
    Path("mock_nvml").symlink_to(xlaunch.parents[1] / "mock_nvml")
    result, verdicts = rehearse(tmp_path / "bin", "recovery", "nccl")
    assert (result.returncode, verdicts) == (1, ["recovery: FAILED", "nccl: FAILED"])
    assert Path("the results/recovery.log").read_text().count("\nFAILED: ") == 5
