"""Whole programs on the XLA device: on the CPU plugin, and on a mock of a TPU slice around it."""

import os
import re
import signal
from pathlib import Path

import pytest
from jobs import wait_for
from matrix import sampled
from runtime.chaos import lines_logged
from runtime.results import losses, metrics, weights_and_log

PLUGIN = os.environ.get("TEST_PJRT_PLUGIN")
pytestmark = pytest.mark.skipif(not PLUGIN, reason="TEST_PJRT_PLUGIN names no CPU plugin")

XLA = ["--device", "xla", "--pjrt-plugin", PLUGIN]
TEXT = Path(__file__).resolve().parents[3] / "README.md"
SMALL = ["--data", TEXT, "--layers", 1, "--width", 16, "--context", 8, "--batch-size", 8]
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SHARDINGS = ["ddp", "zero1", "zero2", "zero3", "hybrid"]


@pytest.fixture
def run(launcher, xlaunch):
    def run(ranks, flags, program, *arguments, code=0, **options):
        result = launcher.run("-n", ranks, *flags, xlaunch.parent / program, *arguments, **options)
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def mock(xlaunch):
    return ["--device", "xla", "--pjrt-plugin", xlaunch.parents[1] / "libmock_pjrt.so"]


def summary(result):
    """The programs that rank 0 compiled and loaded, and what it says of the host."""
    found = re.search(
        r"rank 0 compiled (\d+) XLA .* loaded (\d+) from the cache; (.*)", result.stderr
    )
    return int(found[1]), int(found[2]), found[3]


def passed_on(result):
    return len(re.findall(r"assertions: +[1-9]\d* \|", result.stdout))


@pytest.mark.long
@pytest.mark.parametrize("sharding", ["ddp", "zero3"])
@pytest.mark.parametrize(
    "model",
    [SMALL, pytest.param(["--data", TEXT], marks=pytest.mark.full)],
    ids=["small", "default"],
)
def test_train_gpt_follows_the_cpu_and_resumes_there(run, launcher, xlaunch, sharding, model):
    flags, arguments = [*XLA, "--sharding", sharding], [*model, "--save-every", 10]
    whole = run(2, flags, "train_gpt", *arguments, "--steps", 50, "--out", "whole")
    compiled, loaded, on_host = summary(whole)
    assert compiled + loaded <= 6  # with that of the sample at the end
    assert on_host == "no operator ran on the host"
    assert "compiling an XLA program of" in whole.stderr

    job = launcher.start(
        "-n", 2, *flags, xlaunch.parent / "train_gpt", *arguments, "--steps", 10**6
    )
    wait_for(lambda: lines_logged() > 25 or job.poll() is not None)
    os.kill(launcher.ranks()[-1], signal.SIGKILL)
    assert launcher.finish(job).returncode == 137
    steps = max(50, lines_logged() + 10)
    assert "resumed at step" in run(3, [], "train_gpt", *arguments, "--steps", steps).stderr

    run(1, [], "train_gpt", *arguments, "--steps", steps, "--out", "cpu")
    assert losses("whole") == pytest.approx(losses("cpu")[:50], abs=1e-4)
    assert losses("out") == pytest.approx(losses("cpu"), abs=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("sharding", "precision"),
    [
        ("ddp", "fp32"),
        *(pytest.param(s, "bf16", marks=pytest.mark.full) for s in ("zero1", "zero3")),
    ],
)
def test_a_resumed_run_with_dropout_has_the_same_bits(run, sharding, precision):
    flags = [*XLA, "--sharding", sharding, "--precision", precision]
    arguments = [*SMALL, "--dropout", 0.1]
    run(2, flags, "train_gpt", *arguments, "--steps", 12, "--out", "straight")
    compiled, loaded, _ = summary(run(2, flags, "train_gpt", *arguments, "--steps", 5))
    assert compiled == 0 < loaded
    resumed = run(2, flags, "train_gpt", *arguments, "--steps", 12)
    assert "resumed at step 5" in resumed.stderr
    assert summary(resumed)[0] == 0  # another program could round in another way
    assert weights_and_log("out") == weights_and_log("straight")


def test_bf16_stays_near_the_cpu_and_takes_up_its_checkpoint(run):
    flags = ["--precision", "bf16"]
    run(1, flags, "train_gpt", *SMALL, "--steps", 20, "--out", "cpu")
    run(1, [], "train_gpt", *SMALL, "--steps", 20, "--out", "fp32")
    run(2, [*flags, "--sharding", "zero2"], "train_gpt", *SMALL, "--steps", 6)
    assert "resumed at step 6" in run(1, [*XLA, *flags], "train_gpt", *SMALL, "--steps", 20).stderr
    assert losses("out") == pytest.approx(losses("cpu"), abs=1e-2)
    assert losses("out")[6:] != pytest.approx(losses("fp32")[6:], abs=1e-4)


@pytest.mark.full
@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="install dataset-fashion-mnist")
def test_train_mnist_learns_fashion_mnist(run):
    result = run(1, XLA, "train_mnist", "--data", FASHION_MNIST, "--out", "out", "--epochs", 1)
    assert summary(result)[2] == "no operator ran on the host"
    assert metrics("out")[-1]["test_samples"] == 10000
    assert metrics("out")[-1]["test_accuracy"] > 0.85


def run_cases(run, form, ranks, flags, *filters):
    threads = {"TEST_THREADS": str(ranks)} if form == "native" else {}
    processes = 1 if threads else ranks
    result = run(processes, [*XLA, *flags], "xla_training_tests", *filters, env=threads)
    assert passed_on(result) == processes
    return result


@sampled(form=["host", "native"], ranks=[2, 4], sharding=SHARDINGS, accumulation=[1, 3],
         always=[{"form": "native", "ranks": 4, "sharding": "ddp", "accumulation": 3},
                 {"form": "native", "ranks": 2, "sharding": "zero3", "accumulation": 1},
                 {"form": "host", "sharding": "ddp", "accumulation": 3}])  # fmt: skip
def test_it_follows_the_plain_loop(run, form, ranks, sharding, accumulation):
    flags = ["--sharding", sharding, "--accumulation-steps", accumulation]
    if sharding == "hybrid":
        flags += ["--hybrid-group-size", 2]
    run_cases(run, form, ranks, flags, "--test-case=parity:*")


@pytest.mark.long
@pytest.mark.parametrize("form", ["host", "native"])
def test_the_promises_hold(run, form):
    run_cases(run, form, 2, [], "--test-case-exclude=parity:*,alone:*,told:*")


def test_one_process(run):
    run_cases(run, "host", 1, [], "--test-case=alone:*")


def test_slow_things_are_told_once(run):
    result = run_cases(run, "host", 2, [], "--test-case=told:*")
    assert result.stderr.count("aten::lgamma runs on the host") == 1
    assert summary(result)[2] == "the host ran aten::lgamma 3 time(s)"
    assert result.stderr.count("a shape keeps changing, last from [3, 6] to [3, 7]") == 1


def test_an_error_in_the_last_program_fails_the_job(run):
    case = ["--no-skip", "--test-case=told: an error in work*"]
    assert "out of range" in run(1, XLA, "xla_training_tests", *case, code=1).stderr


def test_a_mock_slice_trains_with_collectives_inside_its_programs(run, mock):
    result = run(2, mock, "train_gpt", *SMALL, "--steps", 6, env={"MOCK_PJRT_TPU": "v4"})
    assert "with the xla backend" in result.stdout
    # Start-up, the update, the comparison of weights, and the sample.
    assert summary(result) == (4, 0, "no operator ran on the host")
    run(1, [], "train_gpt", *SMALL, "--steps", 6, "--out", "cpu")
    assert losses("out") == pytest.approx(losses("cpu"), abs=1e-4)


def test_the_device_tpu_loads_what_tpu_library_path_names(launcher, xlaunch, mock):
    launcher.program = xlaunch.parent / "xla_training_tests"
    tpu = {"XLAUNCH_DEVICE": "tpu", "TPU_LIBRARY_PATH": str(mock[-1])}
    case = "--test-case=alone: torch::manual_seed*"
    assert passed_on(launcher.run(command=case, env=tpu | {"MOCK_PJRT_TPU": "v4"})) == 1
    old = launcher.run(command=case, env=tpu | {"MOCK_PJRT_TPU": "v3"})
    assert old.returncode != 0
    assert "TPU v3 is not supported" in old.stdout


FEW_STEPS = ["xla_training_tests", "--test-case=parity:*"]


def test_a_hang_in_the_device_names_its_rank(run, mock):
    hang = {"MOCK_PJRT_RANK": "1", "MOCK_PJRT_HANG_AT": "5"}
    result = run(2, [*mock, "--hang-timeout", 3], *FEW_STEPS, env=hang, code=124)
    assert re.search(
        r"rank 1 \(.*\) has a program on its device that does not end", result.stderr
    ), result.stderr


def test_a_slow_compilation_is_no_hang(run, mock):
    slow = {"MOCK_PJRT_RANK": "1", "MOCK_PJRT_COMPILE_SECONDS": "12"}
    case = "--test-case=a value that rank 0 reads*"
    assert passed_on(run(2, [*mock, "--hang-timeout", 5], FEW_STEPS[0], case, env=slow)) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [("OUT_OF_MEMORY_AT", "is out of memory"), ("FAIL_AT", "the mock device halted")],
)
def test_a_fault_of_the_device_names_its_rank(run, mock, fault, message):
    variables = {"MOCK_PJRT_RANK": "1", f"MOCK_PJRT_{fault}": "2"}
    result = run(2, mock, "train_gpt", *SMALL, env=variables, code=1)
    assert re.search(r"xlaunch: rank 1 \(", result.stderr), result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    ("plugin", "variables", "flags", "message"),
    [
        ("missing.so", {}, [], "missing.so"),
        (TEXT, {}, [], "README.md"),
        ("../libmock_file_system.so", {}, [], "GetPjrtApi"),
        ("../libmock_pjrt.so", {"MOCK_PJRT_API_VERSION": "0.20"}, [], "0.20"),
        ("../libmock_pjrt.so", {"MOCK_PJRT_STABLEHLO_CURRENT": "0.9.0"}, [], "StableHLO"),
        (PLUGIN, {}, ["--precision", "fp16"], "does not train in fp16"),
    ],
    ids=["missing", "text", "other library", "old API", "old StableHLO", "fp16"],
)
def test_a_refusal_is_one_line(run, xlaunch, plugin, variables, flags, message):
    flags = ["--device", "xla", "--pjrt-plugin", xlaunch.parent / plugin, *flags]
    result = run(2, flags, "train_gpt", *SMALL, env=variables, code=2)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    assert message in result.stderr
