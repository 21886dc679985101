"""train_exported under each sharding and precision, and its memory."""

import re

import pytest
import torch
from exports import Model, export, inputs
from matrix import sampled
from runtime.results import losses
from safetensors.torch import load_file, save_file
from torch import nn

FILES = ["--model", "model.pt2", "--data", "data"]


def language_model():
    def loss(m, x, y):
        scores = m.head(m.blocks(m.table(x) + m.places(torch.arange(x.shape[1]))))
        return nn.functional.cross_entropy(scores.flatten(0, 1), y.flatten())

    def block():
        return nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)

    torch.manual_seed(0)
    parts = {"table": nn.Embedding(9, 8), "places": nn.Embedding(5, 8), "head": nn.Linear(8, 9)}
    model = Model(loss, **parts, blocks=nn.Sequential(block(), block()), unused=nn.Linear(1, 1))
    model.head.weight = model.table.weight
    model.places.requires_grad_(False)
    x, y = torch.randint(9, (2, 7, 5))
    y = y.where(torch.rand(7, 5) < 0.7, -100)
    export(model, x, y)
    save_file({"x": x.clone(), "y": y}, "data")
    return model, x, y


@sampled(
    sharding=["ddp", "zero1", "zero2", "zero3", "hybrid"],
    precision=["fp32", "bf16", "fp16"],
    device=["cpu", "cuda"],
    recompute=[False, True],
    accumulation=[1, 2],
    always=[{"sharding": "zero3", "precision": "bf16", "device": "cuda", "recompute": True}],
)
def test_every_layout_follows_python(
    train, on_gpus, simulated, sharding, precision, device, recompute, accumulation
):
    model, x, y = language_model()
    optimizer, expected = torch.optim.SGD(model.parameters(), lr=0.1), []
    for rows in [slice(0, 5), slice(5, 7)] * 3:
        loss = model(x[rows], y[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())

    flags = ["--sharding", sharding, "--precision", precision, "--bucket-cap-mb", 0.001]
    flags += ["--accumulation-steps", accumulation]
    arguments = [*FILES, "--steps", 6, "--batch-size", 5, "--lr", 0.1, "--optimizer", "sgd"]
    arguments += ["--recompute", "TransformerEncoderLayer"] * recompute
    if device == "cpu":
        train(2, "train_exported", *arguments, flags=flags)
    else:
        on_gpus(2, *flags, simulated("train_exported"), *arguments)
    tolerance = 1e-5 if precision == "fp32" else 0.05
    assert losses("out") == pytest.approx(expected, abs=tolerance)
    for name, tensor in load_file("out/model.safetensors").items():
        torch.testing.assert_close(tensor, model.get_parameter(name), atol=tolerance, rtol=0)


def test_shuffled_it_gives_one_curve_on_any_ranks_and_resumes(train):
    language_model()
    common = [*FILES, "--batch-size", 3, "--lr", 0.01]
    train(1, "train_exported", *common, "--steps", 6, "--out", "in order")
    train(1, "train_exported", *common, "--steps", 6, "--out", "straight", "--shuffle")
    train(2, "train_exported", *common, "--steps", 2, "--shuffle", flags=["--sharding", "zero3"])
    assert (
        "resumed at step 2" in train(3, "train_exported", *common, "--steps", 6, "--shuffle").stderr
    )
    assert losses("out") == pytest.approx(losses("straight"), abs=1e-5)
    assert losses("out") != pytest.approx(losses("in order"), abs=1e-2)


def test_wrong_data_and_models_are_explained(launcher, program, train):
    def refusal(data):
        save_file(data, "data")
        result = launcher.run(program("train_exported"), *FILES)
        assert result.returncode == 2, result.stderr
        return result.stderr

    _, x, y = language_model()
    assert "has the tensors [x], but the model takes [x, y]" in refusal({"x": x})
    assert "has the tensors [x, y, z]" in refusal({"x": x, "y": y, "z": y.clone()})
    assert '"y" has 6 samples, but "x" 7' in refusal({"x": x, "y": y[1:]})
    assert '"x" has no samples' in refusal({"x": x[:0], "y": y[:0]})
    x = torch.randn(8, 4)
    export(Model(lambda m, x: m.f(x), f=nn.Linear(4, 2)), x)
    assert "must be its loss, one number, but it is Float[8, 2]" in refusal({"x": x})
    export(Model(lambda m, x: x.sum()), x)
    assert "has nothing to train" in refusal({"x": x})
    export(Model(lambda m, x: m.f(m.d(x)).mean(), f=nn.Linear(4, 2), d=nn.Dropout()).eval(), x)
    assert "exported in eval mode" in train(1, "train_exported", *FILES, "--steps", 2).stdout


def peaks(output):
    return [int(found) for found in re.findall(r"peak (\d+)", output)]


def test_under_zero3_no_rank_holds_all_the_weights(do):
    layers = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(40)))
    export(Model(lambda m, x: m.layers(x).sum(), layers=layers), torch.randn(2, 1024))
    flags = ["-n", 3, "--sharding", "zero3", "--bucket-cap-mb", 5]
    held = peaks(do("prepare", "peak", flags=flags))
    assert len(held) == 3
    assert max(held) < sum(parameter.nbytes for parameter in layers.parameters())


def test_values_are_freed_after_their_last_use_and_blocks_keep_none(do):
    def chain(m, x):
        for _ in range(6):
            x = x.sin()
        return x

    blocks = nn.Sequential(*(Model(chain) for _ in range(8)))
    model = Model(
        lambda m, x: m.blocks(x * m.w).sum(), blocks=blocks, w=nn.Parameter(torch.ones(1))
    )
    x = torch.randn(2, 1 << 20)
    export(model, x)
    (kept,) = peaks(do(inputs(x), "backward", "peak"))
    (recomputed,) = peaks(do("recompute=blocks.*", inputs(x), "backward", "peak"))
    assert kept > 48 * x.nbytes > recomputed
    export(model.requires_grad_(False), x)
    assert peaks(do(inputs(x), "peak"))[0] < 24 * x.nbytes
