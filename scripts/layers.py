"""Checks that includes run one way: only into the layers below, and in no circle of folders.
In the runtime it also checks that some things are used only in the folders that stand for them.

Each line of the layers file, which cmake/Layers.cmake writes, is a layer's folder and then the
folders that it may include. The files are named from the top of the project, where this runs.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
PUBLIC_HEADERS = Path("runtime/include")
# A pattern, the runtime's folders that may have it, and what to do in the others.
RESTRICTED = [
    (
        r"\bis_(cpu|cuda|xla|privateuseone)\b|\bk(CUDA|XLA|PrivateUse1)\b|[=!]= *\w+::kCPU",
        ("device", "comm", "torch_compat"),
        "ask the device for a capability",
    ),
    (
        r'getBackendName|"(gloo|nccl|shm)"|"hardware\.device"',
        ("device", "comm"),
        "ask the backend or the device for a capability",
    ),
    (
        r"unsafe[A-Z_]|c10::impl|at::detail|autograd::impl|/impl/|torch/library|DispatchKey"
        r"|TORCH_VERSION|__has_include"
        # Two of a backend's own methods have such names.
        r"|((?<!torch_private)::|\.|->)_(?!allgather_base|reduce_scatter_base)[a-z]\w*",
        ("torch_compat",),
        "it is private to libtorch or differs by version, so wrap it in runtime/torch_compat/",
    ),
]


def includes_of(file: Path) -> Iterator[Path]:
    """The project's own files among them, however they are spelled."""
    top = Path.cwd()
    for name in INCLUDE.findall(file.read_text()):
        found = (folder / name for folder in (file.parent, top, PUBLIC_HEADERS))
        header = next((path.resolve() for path in found if path.is_file()), None)
        if header and header.is_relative_to(top):
            yield header.relative_to(top)


def layer_of(file: Path, layers: dict[Path, list[Path]]) -> Path | None:
    return next((folder for folder in file.parents if folder in layers), None)


def wrong_includes(files: list[Path], layers: dict[Path, list[Path]]) -> Iterator[str]:
    for file in files:
        layer = layer_of(file, layers)
        if layer is None:
            yield f"{file} is in no layer; name its folder in an xlaunch_layer call"
            continue
        for header in includes_of(file):
            if layer_of(header, layers) not in layers[layer]:
                yield f"{file} includes {header}, which is in no layer that {layer}/ uses"


def circles(files: list[Path]) -> Iterator[str]:
    """Also between the folders of one layer."""
    edges: dict[Path, dict[Path, str]] = defaultdict(dict)
    for file in files:
        for header in includes_of(file):
            if header.parent != file.parent and not file.is_relative_to(PUBLIC_HEADERS):
                edges[file.parent][header.parent] = f"{file} includes {header}"
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        steps = (edges[folder][included] for included, folder in pairwise(error.args[1]))
        yield "folders include each other in a circle: " + "; ".join(steps)


def restricted_uses(files: list[Path]) -> Iterator[str]:
    for file in (file for file in files if file.parts[0] == "runtime"):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            for pattern, folders, advice in RESTRICTED:
                found = re.search(pattern, line.partition("//")[0])
                # A device with a library of its own keeps its torch_compat folder with it.
                inside = {file.parts[1], *({"torch_compat"} & set(file.parts))}
                if found and inside.isdisjoint(folders):
                    yield f"{file}:{number} has {found[0]}; {advice}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    lines = [list(map(Path, line.split())) for line in arguments.layers.read_text().splitlines()]
    layers = {folders[0]: folders for folders in lines}
    files = arguments.files
    faults = [*wrong_includes(files, layers), *circles(files), *restricted_uses(files)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
