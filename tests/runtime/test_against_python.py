"""PyTorch, safetensors and TensorBoard as oracles."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from results import losses, metrics
from safetensors.numpy import load_file, save_file

PYTORCH_DDP = Path(__file__).parent / "programs" / "pytorch_ddp.py"
READ_EVENTS = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
print([[event.step, event.value] for event in EventAccumulator(".").Reload().Scalars("loss")])
"""


def test_pytorch_ddp_gives_the_same_losses_and_weights(launcher, train):
    for sharding, ranks in [("ddp", 2), ("zero3", 3)]:
        train(ranks, "runtime_scenarios", "train_for_python", flags=["--sharding", sharding])
        if sharding == "ddp":
            result = launcher.run("-n", 2, PYTORCH_DDP)
            assert result.returncode == 0, result.stderr
        expected = json.loads(Path("pytorch.json").read_text())
        assert len(expected) == 50
        assert expected[-1] < expected[0] / 3
        assert losses() == pytest.approx(expected, abs=2e-6)
        ours, theirs = load_file("last.safetensors"), load_file("pytorch.safetensors")
        assert ours.keys() == theirs.keys()
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5)


def test_tensorboard_reads_the_events(train):
    train(2, "runtime_scenarios", "train_for_python")
    python = os.environ.get("TEST_TENSORBOARD_PYTHON", sys.executable)
    events = json.loads(subprocess.check_output([python, "-c", READ_EVENTS]))
    assert [step for step, _ in events] == list(range(1, 51))
    assert [value for _, value in events] == pytest.approx(losses(), rel=1e-6)


def test_the_log_weights_values_and_stays_valid_json(train):
    train(3, "runtime_scenarios", "log_oddities")
    [line] = metrics("logs/nested")
    mean = pytest.approx((0 * 1 + 1 * 2 + 2 * 3) / 6)
    odd = {"nan": None, '"é\n': 0.1}
    assert line == {"step": 0, "by count": mean, "whole": 10000, "one rank": 7} | odd
    assert isinstance(line["whole"], int)


def test_two_optimizers_share_a_line(train):
    train(2, "runtime_scenarios", "log_two_optimizers")
    assert metrics() == [{"step": n, "first": n, "second": n} for n in range(1, 6)]


def test_an_optimizer_that_skips_rounds_leaves_each_line_to_its_round(train):
    train(2, "runtime_scenarios", "log_slow_second")
    assert metrics() == [
        {"step": n, "first": n} | ({} if n % 2 else {"second": n}) for n in range(1, 6)
    ]


def test_weights_from_python_load_with_their_types_converted(train):
    weights = {"weight": np.arange(6, dtype=np.float16).reshape(2, 3), "bias": np.array([0.5, -2])}
    save_file(weights, "python.safetensors")
    train(2, "runtime_scenarios", "load_from_python", flags=["--sharding", "zero3"])
    for name, values in load_file("again.safetensors").items():
        np.testing.assert_array_equal(values, weights[name].astype(np.float32), strict=True)
