"""Our portable artifacts, as jaxlib's StableHLO reads them and as the CPU plugin runs them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from expected_stablehlo import CASES, TOO_LARGE_TO_RUN, combiner
from graphs import OPS, Program

ALL_CASES = CASES | TOO_LARGE_TO_RUN


@pytest.fixture
def serialize(xlaunch):
    """Takes each program by name, with its replica."""

    def call(programs, *arguments):
        text = "\n".join(f"{name} {replica} {p}" for name, (replica, p) in programs.items())
        command = [xlaunch.with_name("xla_artifacts"), *arguments]
        subprocess.run(command, input=text, text=True, check=True, timeout=300)

    return call


@pytest.fixture
def run(serialize, monkeypatch):
    if not (plugin := os.environ.get("TEST_PJRT_PLUGIN")):
        pytest.skip("TEST_PJRT_PLUGIN is not set")
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=3")
    return lambda programs: serialize(programs, plugin)


def test_the_cases_have_every_operation():
    assert {node.op for program, _ in CASES.values() for node in program.nodes} == set(OPS)


def test_stablehlo_reads_each_artifact_as_the_expected_program(serialize):
    serialize({name: (0, program) for name, (program, _) in ALL_CASES.items()})
    for name, (_, text) in ALL_CASES.items():
        Path(f"{name}.mlir").write_text(text)
    python = os.environ.get("TEST_JAX_PYTHON", sys.executable)
    subprocess.run([python, Path(__file__).with_name("read_artifacts.py"), "."], check=True)
    for name in ALL_CASES:
        read, expected = (Path(f"{name}.{kind}").read_text() for kind in ("read", "expected"))
        assert read.splitlines() == expected.splitlines(), name


def test_the_header_is_that_of_version_1_0_0(serialize):
    serialize({"add": (0, CASES["Add"][0])})
    assert Path("add.mlirbc").read_bytes().startswith(b"ML\xefR\x0dStableHLO_v1.0.0\0")


def test_a_program_gives_the_same_bytes_wherever_its_nodes_lie(serialize):
    serialize({f"{name}.1": (0, program) for name, (program, _) in CASES.items()})
    serialize({f"{name}.2": (0, program) for name, (program, _) in reversed(CASES.items())})
    for name in CASES:
        assert Path(f"{name}.1.mlirbc").read_bytes() == Path(f"{name}.2.mlirbc").read_bytes(), name


def test_a_type_that_has_no_encoding_is_refused_by_name(serialize, capfd):
    program = Program()
    program.add("Negate", "2xQInt8", [program.buffer("2xQInt8")])
    with pytest.raises(subprocess.CalledProcessError):
        serialize({"quantized": (0, program)})
    assert "no tensors of type QInt8; keep them on the CPU" in capfd.readouterr().err


def test_the_plugin_runs_every_case(run):
    programs = {
        f"{name}.{replica}": (replica, program)
        for name, (program, _) in CASES.items()
        for replica in range(program.replicas)
    }
    run(programs)
    assert {file.stem for file in Path().glob("*.out0")} == set(programs)
    assert list(np.fromfile("Constant-i1-true.0.out0", np.uint8)) == [1] * 4


@pytest.mark.parametrize("descending", [False, True])
def test_argsort_is_stable_with_nan_largest_and_both_zeros_equal(run, descending):
    keys = np.array([0, np.nan, -0.0, np.inf, -np.nan, 1, 0, -np.inf, np.nan, -1] * 5, np.float32)
    keys.tofile("sort.in0")
    program = Program()
    program.add("Argsort", "50xi64", [program.buffer("50xf32")], [[0], [int(descending)]])
    run({"sort": (0, program)})
    expected = torch.from_numpy(keys).argsort(stable=True, descending=descending)
    assert list(np.fromfile("sort.out0", np.int64)) == expected.tolist()


# Each has its operand's length, and its result's on 2 replicas.
COLLECTIVES = [
    ("AllReduce", 4, 4),
    ("AllReduce", 4, 4),
    ("ReduceScatter", 4, 2),
    ("AllReduce", 0, 0),
    ("AllReduce", 4, 4),
    ("AllGather", 4, 8),
    ("AllReduce", 4, 4),
]
EVERY = range(len(COLLECTIVES))


def operand(replica, index):
    return np.arange(COLLECTIVES[index][1], dtype=np.float32) + 100 * index + 10 * replica


def result(replica, index):
    operands = [operand(0, index), operand(1, index)]
    return {
        "AllReduce": sum(operands),
        "ReduceScatter": np.split(sum(operands), 2)[replica],
        "AllGather": np.concatenate(operands),
    }[COLLECTIVES[index][0]]


def collectives(indices, outputs):
    """Nothing but their second inputs orders them."""
    program = Program(replicas=2)
    nodes = {}
    for index in indices:
        op, before, after = COLLECTIVES[index]
        inputs = [program.buffer(f"{before}xf32"), *list(nodes.values())[-1:]]
        attributes = [] if op == "AllGather" else [combiner("Add")]
        nodes[index] = program.add(op, f"{after}xf32", inputs, attributes)
    program.outputs = [nodes[index] for index in outputs]
    return program


@pytest.mark.parametrize(
    "other",
    [
        pytest.param([(EVERY, EVERY[::-1])], id="outputs in another order"),
        pytest.param([(EVERY, [1, 5])], id="results unused"),
        pytest.param([(EVERY[:1], EVERY[:1]), (EVERY[1:], EVERY[1:])], id="cut in two"),
    ],
)
def test_collectives_meet_those_of_a_replica_with_other_programs(run, other):
    plans = {"first": (0, EVERY, EVERY)}
    plans |= {f"other{number}": (1, *plan) for number, plan in enumerate(other)}
    for name, (replica, indices, _) in plans.items():
        for place, index in enumerate(indices):
            operand(replica, index).tofile(f"{name}.in{place}")
    run({name: (replica, collectives(*plan)) for name, (replica, *plan) in plans.items()})
    for name, (replica, _, outputs) in plans.items():
        for place, index in enumerate(outputs):
            got = np.fromfile(f"{name}.out{place}", np.float32)
            assert list(got) == list(result(replica, index)), (name, index)
