"""Exporting small modules, and what Python computes with them."""

import torch
from safetensors.torch import load_file, save_file
from torch import nn

DYNAMIC = torch.export.Dim.DYNAMIC


class Model(nn.Module):
    """A module from a function of itself and one or two inputs, and its parts by name."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def export(model, *examples, shapes=None, decomposed=False, **options):
    """Into model.pt2, with a dynamic batch unless `shapes` says otherwise."""
    shapes = [{0: DYNAMIC}] * len(examples) if shapes is None else shapes
    program = torch.export.export(model, examples, dynamic_shapes=shapes, **options)
    torch.export.save(program.run_decompositions() if decomposed else program, "model.pt2")


def inputs(*tensors, file="in"):
    """The word that has the program run on these."""
    save_file({name: t.clone() for name, t in zip("xy", tensors, strict=False)}, file)
    return f"ordered={file}"


def results(model, *tensors, backward=True):
    """What the program's `write` must give for a model with one output."""
    output = model(*tensors)
    if backward:
        output.backward()
    gradients = {
        f"{name}.grad": p.grad for name, p in model.named_parameters(remove_duplicate=False)
    }
    found = {"0": output, **dict(model.named_buffers()), **gradients}
    return {name: tensor.detach() for name, tensor in found.items() if tensor is not None}


def assert_written(expected, file="out", **tolerances):
    written = load_file(file)
    written.pop("count", None)
    torch.testing.assert_close(written, expected, **tolerances)
