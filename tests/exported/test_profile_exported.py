"""--profile on an exported model."""

from pathlib import Path

import torch
from exports import Model, export
from runtime.profiles import check_profile, count_phases
from safetensors.torch import save_file
from torch import nn


def test_its_phases_and_operators_are_recorded(train):
    x = torch.randn(8, 3)
    export(Model(lambda m, x: m.layer(x).tanh().mean(), layer=nn.Linear(3, 2)), x)
    save_file({"x": x}, "data")
    arguments = ["--model", "model.pt2", "--data", "data", "--steps", 4, "--batch-size", 4]
    flags = ["--sharding", "zero3"]
    train(2, "train_exported", *arguments, "--out", "plain", flags=flags)
    result = train(2, "train_exported", *arguments, "--out", "out", flags=[*flags, "--profile=2-3"])
    for slices in check_profile(result, 2, 3, folder="out"):
        assert [count_phases(slices)[name] for name in ("data", "forward", "backward")] == [2] * 3
        assert any(event["name"] == "aten::tanh" for event in slices)
    weights = [Path(out, "model.safetensors").read_bytes() for out in ("plain", "out")]
    assert weights[0] == weights[1]
