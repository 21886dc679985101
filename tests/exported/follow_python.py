"""Usage: follow_python.py NAME...

For each architecture, writes a folder with its export, its data, and the losses that Python gets.
It runs in the environment that has transformers.
"""

import copy
import json
import sys
from pathlib import Path

import torch
from architectures import build
from safetensors.torch import save_file

SAMPLES, BATCH, STEPS = 11, 4, 6  # three ranks get 2, 1 and 1, and an epoch ends on a short batch
RATES = {"sgd": 0.05, "adamw": 0.002}


def train(model, data, optimizer):
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[optimizer]
    optimizer = kind(model.parameters(), lr=RATES[optimizer])
    losses = []
    for start in ([*range(0, SAMPLES, BATCH)] * STEPS)[:STEPS]:
        loss = model(**{name: rows[start : start + BATCH] for name, rows in data.items()})[0]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def write(folder, model, data):
    folder.mkdir()
    example = {name: rows[:3].clone() for name, rows in data.items()}
    shapes = {name: {0: torch.export.Dim.DYNAMIC} for name in example}
    program = torch.export.export(model, (), example, dynamic_shapes=shapes)
    torch.export.save(program, folder / "model.pt2")
    save_file(data, folder / "data.safetensors")
    runs = {
        name: {"lr": rate, "batch": BATCH, "losses": train(copy.deepcopy(model), data, name)}
        for name, rate in RATES.items()
    }
    (folder / "python.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        model, samples = build(name)
        write(Path(name), model, samples(SAMPLES))
