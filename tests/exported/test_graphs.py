"""xlaunch::Exported computes what the Python module does."""

import json
from pathlib import Path

import pytest
import torch
from exports import DYNAMIC, Model, assert_written, export, inputs, results
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tied():
    model = Model(
        lambda m, x: m.head(m.body(m.table(x))).square().mean() * m.scale + m.cache.sum(),
        table=nn.Embedding(7, 4),
        body=nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Tanh(), nn.LayerNorm(4)),
        head=nn.Linear(4, 7, bias=False),
    )
    model.head.weight = model.table.weight
    model.register_buffer("scale", torch.tensor(2.0))
    model.register_buffer("cache", torch.ones(3), persistent=False)
    return model


def test_names_ties_and_frozen_weights_are_pythons(do):
    model, x = tied(), torch.randint(7, (3, 2))
    export(model, x)
    found = json.loads(do("describe", inputs(x), "backward", "write=out", "prepare", "save=saved"))
    named = model.named_parameters(remove_duplicate=False)
    assert found["parameters"] == [[name, p.requires_grad] for name, p in named]
    assert found["distinct_parameters"] == len(list(model.parameters()))
    assert found["buffers"] == ["scale", "cache"]
    assert sorted(found["modules"]) == sorted(name for name, _ in model.named_modules() if name)
    assert_written(results(model, x))
    assert set(model.state_dict()) - set(load_file("saved")) == {"head.weight"}
    assert "cache" not in load_file("saved")


class Nested(nn.Module):
    def forward(self, batch, scale, *, Mask):
        masked = batch["image"] * Mask * scale
        return {"loss": masked.sum(), "parts": [masked, None, batch["image"].shape[0]]}


def test_inputs_and_outputs_go_by_name(do):
    image, mask = torch.randn(3, 2), torch.rand(3, 2)
    shapes = {"batch": {"image": {0: DYNAMIC}}, "scale": None, "Mask": {0: DYNAMIC}}
    export(Nested(), {"image": image}, 5, kwargs={"Mask": mask}, shapes=shapes)
    save_file({"batch_image": image, "Mask": mask}, "in")
    found = json.loads(do("describe", "named=in", "write=out"))
    assert found["inputs"] == ["batch_image", "Mask"]
    assert found["outputs"] == ["loss", "parts_0", "parts_1", "parts_2"]
    masked = image * mask * 5
    assert_written({"loss": masked.sum(), "parts_0": masked, "parts_2": torch.tensor(3)})

    assert 'no output "los"; its outputs are loss,' in do("named=in", "output=los", fails=True)
    save_file({"Mask": mask}, "in")
    assert 'it needs the input "batch_image"' in do("named=in", fails=True)
    assert "takes 2 inputs (batch_image, Mask), not 1" in do("ordered=in", fails=True)
    save_file({"mask": mask}, "in")
    assert 'no input "mask"; its inputs are batch_image, Mask' in do("named=in", fails=True)


def sizes(m, x):
    n = x.shape[0]
    count = torch.sym_max(n // 2, 1) + (-n) % 3 + n**2 + torch.sym_int(n / 2)
    return (m.f(x).flatten() * count / torch.sym_sqrt(n)).sum() + torch.arange(n).sum()


def in_place(m, x):
    rows = torch.zeros(x.shape[0], 6)
    rows[:, 1:5] = m.f(x)
    rows[:, torch.tensor([0, 5])] += 2
    return rows.relu_().masked_fill(rows > 2, float("-inf")).softmax(1).square().sum()


def regions(m, x):
    with torch.no_grad():
        fixed = m.f(x)
    with torch.autocast("cpu", torch.bfloat16):
        coarse = m.f(x)
    return (fixed * coarse * m.f(x)).sum()


def branches(m, x):
    def either(h):
        return torch.cond(h.shape[0] > 4, lambda h: h * 2, lambda h: h * 3, (h,))

    return torch.cond(x.sum() > 0, either, lambda h: h.cos(), (m.f(x),)).sum()


GRAPHS = {
    "sizes": sizes,
    "in place": in_place,
    "no_grad and autocast": regions,
    "cond": branches,
    # Unless 0.1 is a wrapped number, the product is a double.
    "promotion": lambda m, x: m.f(x).sum().half() * 0.1 + (x[0, 0].int() + 1) / 3,
    "lists": lambda m, x: torch.cat(m.f(x).split([1, 3], 1)[::-1], 1).max(1).values.cumsum(0).sum(),
    "sizes from data": lambda m, x: m.f(x)[x > 0].sum() * x[0, 0].item(),
    "recurrent": lambda m, x: m.lstm(m.f(x)[:, None])[0].sum(),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_pythons_values_and_gradients(do, name):
    model = Model(GRAPHS[name], f=nn.Linear(4, 4), lstm=nn.LSTM(4, 3, batch_first=True))
    export(model, torch.randn(3, 4))
    for x in (torch.rand(1, 4), torch.rand(5, 4), -torch.rand(2, 4)):
        model.zero_grad()
        do(inputs(x), "backward", "write=out")
        assert_written(results(model, x))


def convolutions():
    def block():
        return nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ReLU(True), nn.Dropout(0.3))

    return Model(lambda m, x: m.blocks(x).square().mean(), blocks=nn.Sequential(block(), block()))


def test_a_decomposed_graph_updates_its_buffers(do):
    model, x = convolutions(), torch.randn(3, 2, 5)
    export(model, x, decomposed=True)
    do("seed=1", inputs(x), "backward", "write=out")
    torch.manual_seed(1)
    assert_written(results(model, x))


@pytest.mark.parametrize("blocks", ["blocks.*", "BatchNorm1d", "Sequential"])
def test_recomputed_blocks_give_the_same_gradients_and_statistics(do, blocks):
    model, x = convolutions(), torch.randn(3, 2, 5)
    export(model, x)
    do(f"recompute={blocks}", "seed=1", inputs(x), "backward", "write=out")
    torch.manual_seed(1)
    assert_written(results(model, x))


def test_blocks_that_cannot_be_recomputed_are_refused(do):
    export(convolutions(), torch.randn(3, 2, 5))
    error = do("recompute=Block", fails=True)
    assert 'no module "Block" to recompute' in error
    assert "BatchNorm1d, Conv1d, Dropout" in error
    assert 'relu_ in "blocks.0.2" changes a block\'s input' in do("recompute=ReLU", fails=True)


LOSSES = {
    "ignored": (lambda s, y: F.cross_entropy(s, y, ignore_index=1) * 2, 3),
    "weighted": (lambda s, y: F.nll_loss(s, y, torch.tensor([1.0, 2, 0.25]), ignore_index=1), 2.25),
    "masked": (lambda s, y: (s.sum(1) * (y == 1)).sum() / (y == 1).sum(), 2),
    "summed": (lambda s, y: F.cross_entropy(s, y, reduction="sum").div_((y > 0).sum()), 3),
    "selected": (lambda s, y: s[y == 1].square().mean(), 6),
    "two alike": (
        lambda s, y: F.nll_loss(s, y, ignore_index=1) - F.nll_loss(-s, y, ignore_index=0),
        3,
    ),
    "with a penalty": (lambda s, y: F.cross_entropy(s, y).add_(s.mean()), None),
    "plain": (lambda s, y: (s / y.max()).mean(), None),
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_denominator_of_a_loss_is_found(do, name):
    loss, count = LOSSES[name]
    x, y = torch.randn(5, 4), torch.tensor([0, 1, 1, 2, 0])
    export(Model(lambda m, x, y: loss(m.f(x), y), f=nn.Linear(4, 3)), x, y)
    do(inputs(x, y), "write=out")
    assert load_file("out").get("count") == count


def test_what_may_differ_from_python_is_warned_of(launcher, program):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return -gradient

    def warnings(loss, **options):
        x, y = torch.randn(3, 4), torch.tensor([0, 1, 2])
        export(
            Model(lambda m, x, y: loss(m, m.f(x), y), f=nn.Linear(4, 3), g=Flip()), x, y, **options
        )
        result = launcher.run(
            program("exported_cases"), "do", "model.pt2", inputs(x, y), "write=out"
        )
        assert result.returncode == 0, result.stderr
        return result.stderr

    class Flip(nn.Module):
        def forward(self, x):
            return Reversed.apply(x)

    assert warnings(lambda m, s, y: F.nll_loss(s, y) + s.mean()) == ""
    assert "different numbers of labels" in warnings(
        lambda m, s, y: F.nll_loss(s, y, ignore_index=1) + s.mean()
    )
    assert 'in "g", export has dropped the backward()' in warnings(lambda m, s, y: m.g(s).mean())
    assert "has dropped any detach()" in warnings(lambda m, s, y: s.mean(), decomposed=True)


def test_an_archive_from_pytorch_2_10_is_read(do):
    """It is `tied()`, exported by 2.10.0 without stack traces."""
    archive, x = Path(__file__).with_name("pytorch-2.10.pt2"), torch.randint(7, (4, 2))
    model = tied()
    do(inputs(x), "backward", "write=out", "prepare", "save=saved", model=archive)
    model.load_state_dict(torch.export.load(archive).state_dict)
    assert_written(results(model, x))


def test_once_it_has_run_the_file_may_change(do):
    model, x = Model(lambda m, x: m.f(x).sum(), f=nn.Linear(200, 200)), torch.randn(2, 200)
    for first_use in ("prepare", inputs(x)):
        export(model, x)
        do(first_use, "truncate=model.pt2", inputs(x), "write=out")
        assert_written(results(model, x, backward=False))
