"""The lint's check of layers passes a tree that keeps the rules, and names each kind of break."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[1] / "scripts/layers.py"
LAYERS = "runtime/device\nruntime/api runtime/device\nruntime/data runtime/device\n"
CLEAN = {
    "runtime/device/device.h": "bool on_host = tensor.is_cpu();",
    "runtime/device/cpu/cpu.h": '#include "runtime/device/device.h"',
    "runtime/device/xla/torch_compat/impl.h": "tensor.unsafeGetTensorImpl();",
    "runtime/api/job.h": '#include "runtime/device/cpu/cpu.h"  // is_cuda()\n#include <vector>',
    "runtime/data/source.h": "torch_private::_foreach_norm(tensors);",
}


def check(folder, more):
    files = CLEAN | more
    for name, text in {**files, "layers.txt": LAYERS}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    command = [sys.executable, SCRIPT, "layers.txt", *files]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_clean_tree_passes(tmp_path):
    result = check(tmp_path, {})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("runtime/device/up.cpp", '#include "runtime/api/job.h"', "includes runtime/api/job.h"),
        ("runtime/data/aside.cpp", "#include <runtime/api/job.h>", "includes runtime/api/job.h"),
        ("runtime/data/aside.cpp", '#include "../api/job.h"', "includes runtime/api/job.h"),
        ("runtime/device/open.cpp", '#include "runtime/device/cpu/cpu.h"', "in a circle"),
        ("runtime/new/file.cpp", "", "is in no layer"),
        ("runtime/data/ask.cpp", "\nif (device.is_cuda()) {}", "ask.cpp:2 has is_cuda"),
        ("runtime/data/ask.cpp", 'if (name == "gloo") {}', 'has "gloo"'),
        ("runtime/device/peek.cpp", "tensor._version();", "has ._version"),
        ("runtime/device/peek.cpp", "tensor.unsafeGetTensorImpl();", "runtime/torch_compat/"),
    ],
)
def test_break_is_named(tmp_path, name, text, complaint):
    result = check(tmp_path, {name: text})
    assert result.returncode == 1
    assert complaint in result.stderr
    assert name in result.stderr
