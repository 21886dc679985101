"""Builds checkpoints from the documented format, with none of xlaunch's code."""

import json
from pathlib import Path

import numpy as np
from safetensors import deserialize
from safetensors.numpy import save


def table_entry(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc


CRC_TABLE = [table_entry(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ CRC_TABLE[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def shard_name(rank):
    return f"rank-{rank:05}.safetensors"


def write_checkpoint(folder, shards, tensors, **members):
    folder.mkdir(parents=True)
    files = []
    for rank, data in enumerate(shards):
        (folder / shard_name(rank)).write_bytes(data)
        files.append({"name": shard_name(rank), "bytes": len(data), "crc32c": crc32c(data)})
    manifest = {"version": 1, "step": 1, "world_size": len(shards), "metric": None, "state": {}}
    manifest |= {"files": files, "tensors": tensors, "aliases": {}} | members
    rest = json.dumps(manifest).encode()[1:]
    (folder / "manifest.json").write_bytes(b'{"crc32c":"%08x",\n' % crc32c(rest) + rest)
    return folder


def build(folder, arrays, step=1, ranks=3, **members):
    """Cuts each array over the ranks, in the order in which it lies in memory."""
    shards = [{} for _ in range(ranks)]
    tensors = {}
    for name, array in arrays.items():
        [(_, described)] = deserialize(save({"x": np.zeros(1, array.dtype)}))
        entry = tensors[name] = {"dtype": described["dtype"], "shape": array.shape, "pieces": []}
        if not array.flags.c_contiguous:
            entry["strides"] = [stride // array.itemsize for stride in array.strides]
        start = 0
        for rank, part in enumerate(np.array_split(array.ravel(order="K"), ranks)):
            if part.size:
                shards[rank][name] = part
                entry["pieces"].insert(0, [shard_name(rank), start, part.size])
                start += part.size
    path = Path(folder) / f"step-{step:09}"
    return write_checkpoint(path, [save(s) for s in shards], tensors, step=step, **members)
