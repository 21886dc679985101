"""An archive that cannot be run is refused when it is loaded, with the reason."""

import os
import pickle
import random
import struct
import subprocess
import zipfile
from pathlib import Path

import archives
import pytest
import torch
from archives import GRAPH, WEIGHTS, edited
from exports import DYNAMIC, Model, assert_written, export, inputs, results
from jobs import PATIENCE
from matrix import SEED
from torch import nn


@pytest.fixture
def load(program):
    """For each file, "loaded" or its error."""

    def run(*files):
        command = [program("exported_cases"), "load", *files]
        result = subprocess.run(command, capture_output=True, timeout=PATIENCE)
        lines = result.stdout.decode(errors="replace").split("\n")[:-1]
        assert result.returncode == 0, (files[len(lines)], result.stderr)
        assert len(lines) == len(files)
        return lines

    return run


@pytest.fixture
def model():
    model = Model(lambda m, x: m.f(x).sum(), f=nn.Linear(4, 4))
    export(model, torch.randn(3, 4))
    return model


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


def test_all_that_is_unsupported_is_listed_with_its_module(load):
    def loop(m, x):
        return torch.while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,))[0]

    parts = nn.Sequential(*(Model(lambda m, x: twice(x)) for _ in range(5)), Model(loop))
    export(Model(lambda m, x: m.parts(x), parts=parts), torch.randn(3, 4))
    (error,) = load("model.pt2")
    in_python = 'the operator "tests::twice", which exists only in Python: in "parts.0", "parts.1"'
    assert f'{in_python}, "parts.2" and 2 more' in error
    assert 'the higher-order operator "while_loop": in "parts.5"' in error


def calling(target):
    def change(program):
        program["graph_module"]["graph"]["nodes"][-2]["target"] = f"torch.ops.{target}"

    return edited(f"{target}.pt2", GRAPH, change)


def test_operators_that_reach_outside_are_refused(model, load, do):
    targets = ["aten.from_file.default", "aten.from_file.out", "aten.save.default"]
    targets += ["aten._print.default", "aten.manual_seed.default", "c10d.allreduce_.default"]
    for error in load(*map(calling, targets)):
        assert 'which acts on files or on the process: in "f"' in error
    other = calling("quantized.linear.default")
    assert "operator_namespaces" in load(other)[0]
    assert 'a call of quantized::linear lacks "X"' in do(
        "namespace=quantized", model=other, fails=True
    )


def test_a_pickle_is_refused(model, load):
    def change(index):
        index["config"]["f.weight"].update(use_pickle=True, path_name="pickle")

    records = archives.read(edited("pickled.pt2", WEIGHTS, change))
    file = archives.write("pickled.pt2", records | {"data/weights/pickle": pickle.dumps(model.f)})
    assert 'which are pickled; convert them to plain tensors: in "f.weight"' in load(file)[0]


@pytest.mark.parametrize(("major", "minor"), [(8, 21), (9, 0), (8, 14)])
def test_another_schema_is_refused_by_its_number(model, load, major, minor):
    version = {"schema_version": {"major": major, "minor": minor}, "graph_module": None}
    (error,) = load(edited("other.pt2", GRAPH, lambda program: program.update(version)))
    assert f"its schema is {major}.{minor}, and this xlaunch reads 8.15 to 8.20" in error


def test_other_kinds_of_file_are_named(model, load):
    torch.save(model.state_dict(), "weights.pt")
    torch.jit.script(model.f).save("script.pt")
    Path("empty").touch()
    os.mkfifo("fifo")
    export(nn.Linear(4, 4, device="meta"), torch.ones(3, 4, device="meta"))
    expected = {
        "weights.pt": "it is not an exported program",
        "script.pt": "it is TorchScript",
        "empty": "it is not a zip",
        "absent": "cannot open it: No such file",
        "fifo": "it is not a file",
        ".": "it is not a file",
        "model.pt2": "it has what xlaunch cannot run:   tensors without values",
    }
    for (file, message), error in zip(expected.items(), load(*expected), strict=True):
        assert error.startswith(f"{file}: {message}")


def test_a_cut_file_and_any_changed_weight_are_found(model, load):
    whole = Path("model.pt2").read_bytes()
    for length in range(4, len(whole), 97):
        Path(f"cut{length}").write_bytes(whole[:length])
    assert all("cut short or damaged" in error for error in load(*Path().glob("cut*")))
    start = whole.index(model.f.weight.detach().numpy().tobytes())
    for at in range(start, start + 64):
        Path(f"bit{at}").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    assert all("does not match its checksum" in error for error in load(*Path().glob("bit*")))


def test_sizes_past_the_file_or_the_limits_are_refused(model, load):
    def resized(file, **fields):
        numbers = {key: [{"as_int": n} for n in values] for key, values in fields.items()}
        return edited(
            file, WEIGHTS, lambda i: i["config"]["f.weight"]["tensor_meta"].update(numbers)
        )

    files = [resized("long", sizes=[5, 4]), resized("huge", sizes=[2**62, 2**62])]
    files += [resized("expanded", sizes=[2**20, 2**20], strides=[0, 0])]
    assert all("but its record has only 64 bytes" in error for error in load(*files))

    zeros = archives.read() | {"data/weights/weight_0": bytes(70 << 20)}
    assert (
        "over the limit of 16 times" in load(archives.write("bomb", zeros, zipfile.ZIP_DEFLATED))[0]
    )
    claims = bytearray(
        Path(archives.write("claims", archives.read(), zipfile.ZIP_DEFLATED)).read_bytes()
    )
    struct.pack_into("<I", claims, claims.rindex(f"model/{GRAPH}".encode()) - 22, 2**31)
    Path("claims").write_bytes(claims)
    assert "over the limit of 256 MiB" in load("claims")[0]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_zipped_again_is_read(model, do, compression):
    x = torch.randn(2, 4)
    do(
        inputs(x),
        "backward",
        "write=out",
        model=archives.write("again", archives.read(), compression),
    )
    assert_written(results(model, x))


def varied(m, x, y):
    with torch.no_grad():
        scale = torch.tensor([1.0, 2.0]).sum() * (x.shape[0] // 2)
    h = torch.cat(m.parts(x).split(2, 1), 1)[:, torch.arange(3)] * scale
    h = torch.cond(h.sum() > 0, lambda h: h + 1, lambda h: h - 1, (h,))
    return {"loss": nn.functional.cross_entropy(h, y * (1 if x.shape[0] % 2 else 2)), "h": h}


@pytest.mark.parametrize("rounds", [2, pytest.param(100, marks=pytest.mark.full)])
def test_fuzzed_archives_load_or_are_refused(load, rounds):
    parts = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU(True))
    shapes = [{0: DYNAMIC}] * 2
    export(Model(varied, parts=parts), torch.randn(3, 4), torch.zeros(3).long(), shapes=shapes)
    records, whole, chance = archives.read(), Path("model.pt2").read_bytes(), random.Random(SEED)
    directory = whole.index(b"PK\x01\x02")
    for _ in range(rounds):
        files = [f"{number}.pt2" for number in range(500)]
        for file in files[:100]:
            start = chance.choice([0, directory])
            Path(file).write_bytes(archives.mutate_bytes(whole, chance, start))
        for file in files[100:]:
            name = chance.choice([GRAPH, GRAPH, GRAPH, WEIGHTS])
            archives.write(file, records | {name: archives.mutate_json(records[name], chance)})
        lines = load(*files)
        assert all(
            line.startswith(("loaded", f"{f}: ")) for f, line in zip(files, lines, strict=True)
        )
        assert 50 < lines.count("loaded") < 450
