"""What export fixes (modes, sizes, devices, types) is followed, or refused."""

import json
import re

import pytest
import torch
from exports import DYNAMIC, Model, assert_written, export, inputs, results
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Attention(nn.Module):
    def forward(self, x):
        heads = x[:, None]
        mixed = F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.4 * self.training)
        return mixed[:, 0]


def layers():
    parts = nn.Sequential(
        nn.Linear(4, 4),
        nn.BatchNorm1d(3),
        nn.BatchNorm1d(3, track_running_stats=False),
        nn.InstanceNorm1d(3, track_running_stats=True),
        nn.Dropout(0.3),
        nn.Dropout1d(0.2),
        nn.RReLU(),
        Attention(),
    )
    return Model(lambda m, x: m.parts(x).sin().sum(), parts=parts)


@pytest.mark.parametrize(
    "words", [[], ["eval"], ["eval", "train"], ["eval=parts.1", "eval=parts.7"]]
)
def test_modes_act_as_in_python(do, words):
    model, x = layers(), torch.randn(2, 3, 4)
    export(model, x)
    do(*words, "seed=1", inputs(x), "backward", "write=out")
    for mode, _, name in (word.partition("=") for word in words):
        model.get_submodule(name).train(mode == "train")
    torch.manual_seed(1)
    assert_written(results(model, x))


def test_a_part_that_was_in_eval_mode_stays_so(do):
    model, x = layers(), torch.randn(2, 3, 4)
    model.parts[1].eval()
    export(model, x)
    do("train", "seed=1", inputs(x), "backward", "write=out")
    torch.manual_seed(1)
    assert_written(results(model, x))


def test_an_export_in_eval_mode_refuses_training_mode(do):
    model, x = layers().eval(), torch.randn(2, 3, 4)
    export(model, x)
    assert not json.loads(do("describe", inputs(x), "backward", "write=out"))["training"]
    assert_written(results(model, x))
    for word in ("train", "train=parts.4"):
        assert "call model.train() before torch.export.export" in do(word, inputs(x), fails=True)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (lambda: Model(lambda m, x: x * torch.rand_like(x)), 'in "f" draws random numbers'),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)), 'changes "f.param'),
    ],
)
def test_eval_mode_is_refused_where_python_might_do_otherwise(do, part, cause):
    model, x = Model(lambda m, x: m.f(x).sum(), f=part()), torch.randn(2, 4)
    export(model, x)
    do("seed=1", inputs(x), "write=out")
    torch.manual_seed(1)
    assert_written(results(model, x, backward=False))
    assert cause in do("eval", inputs(x), fails=True)


class Options(nn.Module):
    def forward(self, x, more, *, scale):
        return (x.sum(1) * more["y"][0]).sum() * scale


def test_a_fixed_size_gives_a_line_that_exports_it_as_dynamic(do):
    model, args = Options(), (torch.randn(3, 4), {"y": (torch.randn(3),), "z": [None]})
    export(model, *args, kwargs={"scale": 2}, shapes={})
    x, y = torch.randn(1, 4), torch.randn(1)
    error = do(inputs(x, y), fails=True)
    assert 'the input "x" has 1 in dimension 0, but was exported for exactly 3' in error
    line = re.search(r"torch\.export\.export\(.*", error)[0]
    program = eval(line, {"torch": torch, "model": model, "args": args, "kwargs": {"scale": 2}})
    torch.export.save(program, "model.pt2")
    do(inputs(x, y), "write=out")
    assert_written({"0": x.sum() * y[0] * 2})


def test_sizes_of_one_pass_only_the_rules_that_export_adds(do):
    def path(m, x):
        pooled = m.f(x[:, None])
        return pooled.sum() * (2 if x.numel() >= 8 and (x.shape[1] + 1) % 3 != 1 else 3)

    model = Model(path, f=nn.Conv1d(1, 2, 3, stride=4))
    export(model, torch.ones(3, 16), shapes=[{0: DYNAMIC, 1: DYNAMIC}])
    for x in (torch.randn(1, 16), torch.randn(2, 4)):
        do(inputs(x), "write=out")
        assert_written(results(model, x, backward=False))
    for shape in [(1, 4), (2, 9)]:
        assert "followed Python's path for" in do(inputs(torch.ones(shape)), fails=True)


def test_batch_norm_refuses_one_value_as_in_python(do):
    export(Model(lambda m, x: m.f(x).sum(), f=nn.BatchNorm1d(4)), torch.randn(3, 4))
    do("eval", inputs(torch.randn(1, 4)))
    error = do(inputs(torch.randn(1, 4)), fails=True)
    assert "more than 1 value for each channel" in error
    assert 'ran "f"' in error


@pytest.mark.parametrize(("precision", "kind"), [("bf16", torch.bfloat16), ("fp16", torch.half)])
def test_what_python_takes_from_a_tensors_type_follows_autocast(do, precision, kind):
    def typed(m, x):
        h = m.f(x)
        rows = torch.zeros(x.shape[0], 6, dtype=h.dtype)
        rows[:, torch.tensor([0, 1, 4, 5])] = h
        return rows, h.masked_fill(x > 0, torch.finfo(h.dtype).min)

    model, x = Model(typed, f=nn.Linear(4, 4)), torch.randn(3, 4)
    export(model, x)
    do("prepare", inputs(x), "write=out", flags=["--precision", precision])
    with torch.autocast("cpu", kind):
        assert_written({str(index): out.float() for index, out in enumerate(model(x))})


def test_inputs_that_the_export_did_not_allow_are_refused(do):
    n = torch.export.Dim("n", min=3, max=6)
    model = Model(lambda m, x, y: x.sum() + y.sum())
    export(model, torch.ones(4, 2), torch.ones(9), shapes=[{0: n}, {0: 2 * n + 1}])
    do(inputs(torch.ones(5, 2), torch.ones(11)))
    for x, y, message in [
        ((7, 2), 15, '"x" has 7 in dimension 0, but was exported for at most 6'),
        ((2, 2), 5, "exported for at least 3"),
        ((5, 2), 9, 'needs 11, as the input "x" has 5 in dimension 0'),
        ((5,), 11, '"x" is Float[5], but was exported as Float with 2 dimensions'),
    ]:
        assert message in do(inputs(torch.ones(x), torch.ones(y)), fails=True)
    assert '"y" is Long[11]' in do(inputs(torch.ones(5, 2), torch.ones(11).long()), fails=True)


@pytest.mark.parametrize("strict", [False, True])
def test_sizes_for_which_python_takes_another_path_are_refused(do, strict):
    def path(m, x):
        n, k = x.shape
        return x.sum() * (2 if n % 2 == 0 and max(n, k) - k // 3 != 5 else 3)

    export(Model(path), torch.ones(4, 3), shapes=[{0: DYNAMIC, 1: DYNAMIC}], strict=strict)
    for shape in [(2, 2), (8, 3), (4, 9)]:
        do(inputs(torch.ones(shape)), "write=out")
        assert_written({"0": path(None, torch.ones(shape))})
    for shape in [(3, 3), (1, 3), (6, 4), (2, 7)]:
        assert "followed Python's path for" in do(inputs(torch.ones(shape)), fails=True)


def test_one_example_for_two_inputs_is_not_taken_for_two(do):
    x, other = torch.randn(3, 4), torch.randn(3, 4)
    export(Model(lambda m, x, y: (x.sin() + y).sum()), x, x)
    do(inputs(x, x), "write=out")
    assert_written({"0": (x.sin() + x).sum()})
    assert "export it with a clone()" in do(inputs(x, other), fails=True)
    export(Model(lambda m, x, y: y.sum()), x, other)  # an input that is simply not used
    do(inputs(x, other))


def test_a_model_cannot_change_its_type(do):
    export(Model(lambda m, x: m.f(x).float().sum(), f=nn.Linear(4, 4)), torch.randn(3, 4))
    error = do("double", inputs(torch.randn(3, 4)), fails=True)
    assert '"f.weight" is now Double, but the graph is made for Float' in error


def test_a_table_of_positions_stays_precise_under_autocast(do):
    def angles(m, x):
        positions = torch.arange(x.shape[0]).float()[:, None] + 1001
        return (positions @ m.rates).cos(), m.f(x)

    model, x = Model(angles, f=nn.Linear(4, 4), rates=torch.rand(1, 4)), torch.randn(3, 4)
    export(model, x)
    do("prepare", inputs(x), "write=out", flags=["--precision", "bf16"])
    with torch.autocast("cpu", torch.bfloat16):
        coarse = model(x)
    assert not torch.allclose(coarse[0].float(), model(x)[0], atol=0.1)
    assert_written({"0": model(x)[0], "1": coarse[1].float()})


def test_new_tensors_and_constants_go_to_the_ranks_device(on_gpus, simulated):
    def made(m, x):
        new = torch.ones(x.shape[0], 4) + torch.tensor([1.0, 2, 3, 4]) + m.constant
        return (m.f(x) * new.to(x.device)).sum()

    model, x = Model(made, f=nn.Linear(4, 4), constant=torch.rand(4)), torch.randn(3, 4)
    export(model, x)
    on_gpus(1, simulated("exported_cases"), "do", "model.pt2", "prepare", inputs(x), "write=out")
    torch.testing.assert_close(load_file("out")["0"], model(x))
