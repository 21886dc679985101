"""On the XLA device, train_exported follows Python's losses on models from transformers."""

import json
import os
from pathlib import Path

import pytest
from exported.conftest import models_python, program, train  # noqa: F401
from exported.test_architectures import KINDS
from runtime.results import losses

PLUGIN = os.environ.get("TEST_PJRT_PLUGIN")
pytestmark = pytest.mark.skipif(not PLUGIN, reason="TEST_PJRT_PLUGIN names no CPU plugin")

FOLLOW_PYTHON = Path(__file__).parents[1] / "exported" / "follow_python.py"
OTHERS = [name for kind in KINDS for name in kind if name != "llama"]


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(name, marks=pytest.mark.full) for name in OTHERS)]
)
def test_it_follows_python_with_nothing_on_the_host(models_python, train, name):  # noqa: F811
    models_python(FOLLOW_PYTHON, name)
    expected = json.loads(Path(name, "python.json").read_text())["adamw"]
    arguments = ["--model", f"{name}/model.pt2", "--data", f"{name}/data.safetensors"]
    arguments += ["--optimizer", "adamw", "--lr", expected["lr"], "--out", "out"]
    arguments += ["--batch-size", expected["batch"], "--steps", len(expected["losses"])]
    flags = ["--device", "xla", "--pjrt-plugin", PLUGIN]
    result = train(1, "train_exported", *arguments, flags=flags)
    assert losses("out") == pytest.approx(expected["losses"], abs=1e-4)
    assert "no operator ran on the host" in result.stderr, result.stderr
