"""Times a training step of PyTorch's own distributed stack, as bench_step.cpp times ours."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = {"mlp": [64, 128, 128, 10], "wide": [1024, 2048, 2048, 2048, 10]}
UNIT_BYTES = 25 << 20  # zero3 makes one unit of a smaller model, so FSDP2 gets one too


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x))))


def build(workload: str) -> tuple[nn.Sequential, Tensor, Tensor]:
    if workload == "gpt":
        blocks = [Block(128) for _ in range(4)]
        net = nn.Sequential(nn.Embedding(256, 128), *blocks, nn.Linear(128, 256))
        return net, torch.randint(256, (8, 64)), torch.randint(256, (8 * 64,))
    widths = WIDTHS[workload]
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1]), torch.randn(32, widths[0]), torch.randint(10, (32,))


def prepare(
    peer: str, net: nn.Sequential, device: torch.device
) -> tuple[nn.Module, torch.optim.Optimizer, Callable[[Tensor], None]]:
    if peer == "accelerate":
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=device.type == "cpu")
        model, optimizer = accelerator.prepare(net, torch.optim.AdamW(net.parameters()))
        return model, optimizer, accelerator.backward
    model = net.to(device)
    if peer == "ddp":
        model = nn.parallel.DistributedDataParallel(
            net, gradient_as_bucket_view=True, static_graph=True
        )
    else:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(device.type, (dist.get_world_size(),))
        is_large = sum(parameter.nbytes for parameter in net.parameters()) > UNIT_BYTES
        layers = [layer for layer in net if is_large and list(layer.parameters())]
        for unit in [*layers, net]:
            fully_shard(unit, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters(), fused=True), Tensor.backward


def median_microseconds(step: Callable[[], None], seconds: float, device: torch.device) -> float:
    calls = 10 if device.type == "cuda" else 1

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls

    def largest(value: float) -> float:
        shared = torch.tensor(value, dtype=torch.float64, device=device)
        if dist.is_initialized():
            dist.all_reduce(shared, dist.ReduceOp.MAX)
        return shared.item()

    for _ in range(5):
        sample()
    samples = int(largest(max(11, seconds * 1e6 / (sample() * calls))))
    return largest(statistics.median(sample() for _ in range(samples)))


def measure(peer: str, workload: str, seconds: float, device: torch.device) -> dict[str, object]:
    net, inputs, target = build(workload)
    parameters = sum(parameter.numel() for parameter in net.parameters())
    inputs, target = inputs.to(device), target.to(device)
    model, optimizer, backward = prepare(peer, net, device)

    def step() -> None:
        optimizer.zero_grad()
        backward(functional.cross_entropy(model(inputs).flatten(0, -2), target))
        optimizer.step()

    step_us = median_microseconds(step, seconds, device)
    return {"workload": workload, "parameters": parameters, "step_us": step_us}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", choices=["accelerate", "ddp", "fsdp2"], required=True)
    parser.add_argument("--workload", choices=["mlp", "wide", "gpt"], required=True)
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    device = torch.device("cpu")
    if os.environ["XLAUNCH_DEVICE"] == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    if arguments.peer != "accelerate":
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    report = measure(arguments.peer, arguments.workload, arguments.seconds, device)
    if os.environ["RANK"] == "0":
        print(json.dumps(report), flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
