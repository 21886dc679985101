"""train_exported follows Python's losses on models from transformers."""

import json
from pathlib import Path

import pytest
from matrix import SEED
from runtime.results import losses

KINDS = [
    ["gpt2", "llama", "gemma2"],
    ["bert", "roberta"],
    ["t5", "bart", "whisper", "wav2vec2"],
    ["vit", "swin", "convnext", "resnet"],
]
SAMPLE = [kind[(sum(SEED.encode()) + 1) % len(kind)] for kind in KINDS]
ALL = [pytest.param([name], marks=pytest.mark.full, id=name) for kind in KINDS for name in kind]


@pytest.mark.long
@pytest.mark.parametrize("names", [pytest.param(SAMPLE, id="sample"), *ALL])
def test_it_follows_python(models_python, train, on_gpus, simulated, names):
    models_python(Path(__file__).with_name("follow_python.py"), *names)
    for name in names:
        python = json.loads(Path(name, "python.json").read_text())
        runs = [(1, "ddp", "sgd", "cpu"), (1, "zero3", "adamw", "cuda")]
        if name != "resnet":  # batch norm sees only a rank's share
            runs += [(3, "ddp", "adamw", "cpu"), (3, "zero3", "sgd", "cpu")]
        for number, (ranks, sharding, optimizer, device) in enumerate(runs):
            expected, out = python[optimizer], f"{name}/{number}"
            arguments = ["--model", f"{name}/model.pt2", "--data", f"{name}/data.safetensors"]
            arguments += ["--optimizer", optimizer, "--lr", expected["lr"], "--out", out]
            arguments += ["--batch-size", expected["batch"], "--steps", len(expected["losses"])]
            flags = ["--sharding", sharding, "--bucket-cap-mb", 0.01]
            if device == "cpu":
                train(ranks, "train_exported", *arguments, flags=flags)
            else:
                on_gpus(ranks, *flags, simulated("train_exported"), *arguments)
            assert losses(out) == pytest.approx(expected["losses"], abs=1e-4), out
