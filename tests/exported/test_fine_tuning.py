"""The manual's way from `from_pretrained` to two ranks and back, with a kill on the way."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from jobs import wait_for
from runtime.chaos import lines_logged
from runtime.results import losses

REPOSITORY = Path(__file__).resolve().parents[2]
HELPER = Path(__file__).with_name("language_model.py")
TEXT = REPOSITORY / "LICENSE"


@pytest.mark.long
@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora"])
@pytest.mark.parametrize(
    "model", ["small", pytest.param("distilbert/distilgpt2", marks=pytest.mark.full)]
)
def test_python_reads_what_a_killed_run_has_trained(
    models_python, launcher, program, train, model, lora
):
    if model == "small":
        models_python(HELPER, "make", model, TEXT)
    script = REPOSITORY / "examples/export_causal_lm.py"
    models_python(script, model, TEXT, "--length", 32, *["--lora", 8] * lora)

    flags = ["--sharding", "zero3"]
    arguments = ["--model", "out/model.pt2", "--data", "out/train.safetensors", "--shuffle"]
    arguments += ["--eval-data", "out/eval.safetensors", "--batch-size", 3, "--save-every", 3]
    arguments += [
        "--lr",
        1e-2 if model == "small" else 2e-3 if lora else 5e-5,
        *["--save-adapter"] * lora,
    ]
    arguments += ["--steps"]
    job = launcher.start("-n", 2, *flags, program("train_exported"), *arguments, 10**6)
    wait_for(lambda: lines_logged() > 7 or job.poll() is not None)
    os.kill(launcher.ranks()[1], signal.SIGKILL)
    assert launcher.finish(job).returncode == 128 + signal.SIGKILL
    steps = lines_logged() + 5
    resumed = train(2, "train_exported", *arguments, steps, flags=flags)
    assert re.search(r"resumed at step [1-9]", resumed.stderr)

    straight = train(2, "train_exported", *arguments, steps, "--out", "straight", flags=flags)
    name = "adapter_model.safetensors" if lora else "model.safetensors"
    assert losses("out") == losses("straight")
    assert Path("out", name).read_bytes() == Path("straight", name).read_bytes()

    ours = float(re.search(r"Evaluation loss: (.*)", resumed.stdout)[1])
    python = json.loads(models_python(HELPER, "check", "out", model))
    print(f"{steps} steps, {Path('out', name).stat().st_size} bytes, ours {ours}, Python {python}")
    assert python["after"] == pytest.approx(ours, abs=1e-4)
    before = float(re.search(r"before training: (.*)", straight.stdout)[1])
    assert python["before"] == pytest.approx(before, abs=1e-4)
    assert python["after"] < python["before"] - 1e-3
    assert python["text"].startswith("The Work")
