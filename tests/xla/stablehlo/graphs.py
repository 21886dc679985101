"""Graphs of the XLA device, made by hand, in the form that xla_artifacts.cpp reads."""

import re
from dataclasses import dataclass
from pathlib import Path

HEADER = Path(__file__).parents[3] / "runtime/device/xla/graph/node.h"
OPS = re.findall(r"^  k(\w+),", HEADER.read_text().split("enum class Op")[1], re.MULTILINE)
TYPES = {
    "i1": "Bool",
    "i8": "Char",
    "i16": "Short",
    "i32": "Int",
    "i64": "Long",
    "ui8": "Byte",
    "ui16": "UInt16",
    "ui32": "UInt32",
    "ui64": "UInt64",
    "f16": "Half",
    "bf16": "BFloat16",
    "f32": "Float",
    "f64": "Double",
}


@dataclass(eq=False)
class Node:
    op: str
    tensor: str  # as MLIR spells it: 2x3xf32
    inputs: tuple = ()
    attributes: tuple = ()
    bits: int = 0

    @property
    def element(self):
        return self.tensor.split("x")[-1]


def counted(items):
    return [len(items), *items]


class Program:
    def __init__(self, replicas=1):
        self.nodes = []
        self.outputs = None  # the last node, unless it is set
        self.donations = {}
        self.replicas = replicas

    def add(self, op, tensor, inputs=(), attributes=(), bits=0):
        self.nodes.append(Node(op, tensor, inputs, attributes, bits))
        return self.nodes[-1]

    def buffer(self, tensor):
        return self.add("Buffer", tensor)

    def __str__(self):
        place = {node: index for index, node in enumerate(self.nodes)}

        def places(nodes):
            return counted([place[node] for node in nodes])

        words = [len(self.nodes)]
        numbers = {}
        for node in self.nodes:
            words += [OPS.index(node.op), TYPES.get(node.element, node.element)]
            words += counted(node.tensor.split("x")[:-1]) + places(node.inputs)
            words += counted([n for attribute in node.attributes for n in counted(attribute)])
            words.append(node.bits)
            if node.op == "Number":
                numbers.setdefault(node.element, []).append(node)
        buffers = [node for node in self.nodes if node.op == "Buffer"]
        words += [*places(buffers), len(numbers)]
        for same_type in numbers.values():
            words += places(same_type)
        words += places([n for n in self.nodes if n.op not in ("Buffer", "Constant", "Number")])
        words += places(self.outputs or self.nodes[-1:])
        words += counted([self.donations.get(buffer, -1) for buffer in buffers])
        return " ".join(map(str, [*words, self.replicas]))
