"""Writes TorchScript modules, and what training their eager originals gives."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_model
from torch import nn

STEPS, BATCH, WIDTH = 12, 6, 8


class Output(NamedTuple):
    loss: torch.Tensor
    more: dict[str, list[torch.Tensor]]


class Gate(nn.Module):
    """A fuser takes its chain of element-wise operators, with the parameters as inputs."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(WIDTH))
        self.shift = nn.Parameter(torch.rand(WIDTH), requires_grad=False)
        self.offset = torch.rand(WIDTH)

    def forward(self, x):
        return torch.tanh(x * self.gain + self.shift) * x + self.offset


class Decay(nn.Module):
    """Assigns to a buffer that the backward pass still needs, and to one that grows."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(WIDTH))
        self.register_buffer("past", torch.zeros(1))

    def forward(self, x):
        x = x * self.scale
        if self.training:
            self.scale = self.scale * torch.linspace(0.9, 1, x.size(1), device=x.device)
            self.past = torch.cat([self.past, self.scale[:1]])
        return x


class Net(nn.Module):
    def __init__(self, is_traced):
        super().__init__()
        torch.manual_seed(0)
        middle = [] if is_traced else [Decay()]
        gate = Gate()
        if is_traced:  # a trace would make it a constant on the CPU
            gate.offset = 0.5
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), gate, *middle, nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, WIDTH)
        self.head.weight = self.body[0].weight

    def forward(self, x, y):
        logits = self.head(self.body(x))
        return Output(nn.functional.mse_loss(logits, y), {"logits": [logits]})


class Traceable(Net):
    def forward(self, x, y):
        loss, more = super().forward(x, y)
        return loss, more["logits"][0]


class Carrying(nn.Linear):
    """Gradients reach an earlier pass through its buffer."""

    def __init__(self):
        super().__init__(1, 1, bias=False)
        nn.init.constant_(self.weight, 3)
        self.register_buffer("state", torch.ones(1, 1))

    def forward(self, x):
        self.state = self.state * self.weight + x
        return self.state

    @torch.jit.export
    def truncate(self):
        self.state = self.state.detach()


class Assigning(nn.Linear):
    def forward(self, x):
        self.weight = self.weight * x
        return x


class Forking(nn.Sequential):
    def forward(self, x):
        return torch.jit.wait(torch.jit.fork(self[0], x))


def train(model, precision):
    x = torch.arange(STEPS * BATCH * WIDTH).float().sin().view(STEPS, BATCH, WIDTH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    losses = []
    for batch in x:
        with torch.autocast(
            "cpu", torch.bfloat16, enabled=precision == "bf16", cache_enabled=False
        ):
            loss = model(batch, batch.flip(1))[0]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


example = torch.zeros(BATCH, WIDTH)
torch.jit.script(Net(False)).save("scripted.pt")
torch.jit.trace(Traceable(True), (example, example)).save("traced.pt")
torch.jit.freeze(torch.jit.script(nn.Linear(2, 2).eval())).save("frozen.pt")
torch.jit.script(Carrying()).save("carrying.pt")
torch.jit.script(nn.BatchNorm1d(2)).save("norm.pt")
torch.jit.script(nn.Sequential(nn.Linear(2, 2))).save("nested.pt")
torch.jit.script(Assigning(2, 2)).save("assigning.pt")
torch.jit.script(Forking(nn.Linear(2, 2))).save("forking.pt")
expected = {}
for kind in ("scripted", "traced"):
    for precision in ("bf16", "fp32"):
        expected[f"{kind} {precision}"] = train(model := Net(kind == "traced"), precision)
    save_model(model, f"{kind}.safetensors")
Path("losses.json").write_text(json.dumps(expected))
