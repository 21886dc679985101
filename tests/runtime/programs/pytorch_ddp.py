"""Trains with PyTorch's DistributedDataParallel on what the C++ scenario left in this folder."""

import json
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
data = load_file("data.safetensors")
net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.GELU(), torch.nn.Linear(32, 4))
net.load_state_dict(load_file("first.safetensors"))
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
batches = list(zip(data["inputs"].split(24), data["labels"].split(24), strict=True))
losses = []
for inputs, labels in batches * 10:
    loss = torch.nn.functional.cross_entropy(model(inputs[rank::size]), labels[rank::size])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total = loss.detach()
    dist.all_reduce(total)
    losses.append(total.item() / size)
if rank == 0:
    Path("pytorch.json").write_text(json.dumps(losses))
    save_file(net.state_dict(), "pytorch.safetensors")
dist.barrier()
del model
dist.destroy_process_group()
