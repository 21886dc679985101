"""Runs clang-tidy on sources, once for each way in which the build compiles them.

Parsing headers is most of the cost, so --combine checks the sources of a unity group at once. They
are concatenated, not included, as some checks and compiler warnings look only at the main file.
It also precompiles libtorch's headers, in which no check looks.
"""

import argparse
import bisect
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

CLANG = "clang++-22"  # of clang-tidy's version; see environments/checks.yml
# readability-duplicate-include forgets the includes that it has seen when a macro changes.
SEPARATOR = b"\n#define XLAUNCH_NEXT_SOURCE\n#undef XLAUNCH_NEXT_SOURCE\n"
USING_OR_ALIAS = re.compile(r"^\s*(?:using [\w:]*::(\w+);|namespace (\w+) =)", re.MULTILINE)
COMMENT_OR_INCLUDE = re.compile(r"//.*|#include.*")
# What nearly every user of libtorch includes, and the options that mean nothing to it.
TORCH_HEADERS = ("torch/data/datasets/base.h", "torch/nn/modules/linear.h", "torch/optim/adamw.h")
NOT_FOR_TORCH = re.compile(r"-DCLI11_COMPILE|-O.")


@dataclass(frozen=True)
class Unit:
    sources: tuple[Path, ...]
    command: tuple[str, ...]  # without its input and output
    directory: str
    is_isolated: bool = False  # sees no header that it does not include itself


def compiled_units(build: Path) -> Iterator[Unit]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        sources = [file]
        if file.parent.name == "Unity":
            sources = list(map(Path, re.findall(r'^#include "(.*)"', file.read_text(), re.M)))
        command = shlex.split(entry["command"])
        for option in ("-o", "-c"):
            at = command.index(option)
            del command[at : at + 2]
        yield Unit(tuple(path.resolve() for path in sources), tuple(command), entry["directory"])


def config_of(source: Path) -> Path:
    return next(file for folder in source.parents if (file := folder / ".clang-tidy").exists())


def may_leave_a_name_unused(source: Path) -> bool:
    """In a group, another source's use would hide an unused using-declaration or alias."""
    code = COMMENT_OR_INCLUDE.sub("", source.read_text())
    rest = USING_OR_ALIAS.sub("", code)
    names = (using or alias for using, alias in USING_OR_ALIAS.findall(code))
    return any(not re.search(rf"(?<![\w:.]){name}\b", rest) for name in names)


def plan(compiled: list[Unit], wanted: set[Path], combine: bool, alone: set[Path]) -> list[Unit]:
    units = []
    for unit in compiled:
        groups: dict[Path, list[Path]] = {}
        for source in (source for source in unit.sources if source in wanted):
            if combine:
                groups.setdefault(config_of(source), []).append(source)
            is_hidden = len(unit.sources) > 1 and may_leave_a_name_unused(source)
            if not combine or source in alone or is_hidden:
                units.append(replace(unit, sources=(source,), is_isolated=True))
        units += [replace(unit, sources=tuple(group)) for group in groups.values()]
    # The longest first, so that none is left to run by itself at the end.
    return sorted(dict.fromkeys(units), key=lambda unit: (-len(unit.command), -len(unit.sources)))


def with_precompiled_torch(units: list[Unit], options: list[str], folder: Path) -> list[Unit]:
    """Precompiles the headers for the commonest flags, if enough units have them to repay that."""

    def flags(unit: Unit) -> tuple[str, ...]:
        return tuple(word for word in unit.command if not NOT_FOR_TORCH.fullmatch(word))

    users = [u for u in units if not u.is_isolated and "torch/csrc/api" in " ".join(u.command)]
    for common, count in Counter(map(flags, users)).most_common(1):
        if count < 3:
            break
        header, precompiled = folder / "torch.h", folder / "torch.pch"
        header.write_text("".join(f"#include <{name}>\n" for name in TORCH_HEADERS))
        # As clang-tidy does, it looks for the standard library beside the build's compiler.
        clang = [CLANG, "-ccc-install-dir", str(Path(common[0]).parent), *common[1:], *options]
        clang += ["-fpch-instantiate-templates", "-xc++-header", str(header), f"-o{precompiled}"]
        subprocess.run(clang, check=True)
        for unit in (unit for unit in users if flags(unit) == common):
            command = (*unit.command, "-O0", "-include-pch", str(precompiled))
            units = [replace(unit, command=command) if other == unit else other for other in units]
    return units


def check(unit: Unit, options: list[str]) -> str | None:
    """Returns the report of a unit that fails."""
    with tempfile.TemporaryDirectory() as folder:
        main, command = unit.sources[0], list(unit.command)
        texts = [source.read_bytes() + SEPARATOR for source in unit.sources]
        combined = Path(folder, "combined.cpp")
        if len(texts) > 1:
            # The overlay puts it beside its sources, where clang-tidy looks for its settings.
            main = config_of(main).with_name("combined-sources.cpp")
            combined.write_bytes(b"".join(texts))
            root = {"type": "file", "name": str(main), "external-contents": str(combined)}
            overlay = {"version": 0, "use-external-names": False, "roots": [root]}
            Path(folder, "overlay.json").write_text(json.dumps(overlay))
            options = [*options, f"--vfsoverlay={folder}/overlay.json"]
            command += sorted({f"-iquote{source.parent}" for source in unit.sources})
        entry = {"directory": unit.directory, "file": str(main), "arguments": [*command, str(main)]}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        result = subprocess.run(
            ["clang-tidy", "--quiet", "-p", folder, *options, main],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if result.returncode == 0:
        return None

    lines_before = [0, *accumulate(text.count(b"\n") for text in texts[:-1])]

    def place(match: re.Match[str]) -> str:
        index = bisect.bisect_left(lines_before, int(match[1])) - 1
        return f"{unit.sources[index]}:{int(match[1]) - lines_before[index]}"

    report = re.sub(rf"{re.escape(str(main))}:(\d+)", place, result.stdout)
    if len(texts) > 1:
        report = re.sub(r"(?m)^ *\d+ \|", "      |", report)  # the excerpts' line numbers
    return f"{report}clang-tidy ended with {result.returncode} on {unit.sources[0]}" + (
        " and its group" if len(texts) > 1 else ""
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--combine", action="store_true")
    parser.add_argument("--also-alone", type=int, default=0, help="so many first grouped sources")
    parser.add_argument("--extra-arg", action="append", default=[])
    parser.add_argument("sources", type=Path, nargs="+")
    arguments = parser.parse_args()

    compiled = list(compiled_units(arguments.build))
    sources = [source.resolve() for source in arguments.sources]
    for source in sorted(set(sources).difference(*(unit.sources for unit in compiled))):
        print(f"==> clang-tidy skips {source}, which this build does not compile", file=sys.stderr)
    grouped = {source for unit in compiled if len(unit.sources) > 1 for source in unit.sources}
    alone = [source for source in sources if source in grouped][: arguments.also_alone]
    units = plan(compiled, set(sources), arguments.combine, set(alone))

    options = [f"--extra-arg={option}" for option in arguments.extra_arg]
    status = 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        units = with_precompiled_torch(units, arguments.extra_arg, Path(folder))
        for report in filter(None, pool.map(lambda unit: check(unit, options), units)):
            print(report, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
