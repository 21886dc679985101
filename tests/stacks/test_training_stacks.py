"""The stacks of a program that trains with libtorch."""

import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
from jobs import PATIENCE, sh
from stack_lines import place, stack_after

at = partial(place, "faulty_training.cpp")


@pytest.fixture
def training(xlaunch):
    return xlaunch.with_name("faulty_training")


@pytest.mark.parametrize(
    ("arguments", "code", "function", "call"),
    [
        (["null"], 139, "read_label", None),
        (["abort"], 134, "give_up", "calling abort"),
        (["throw"], 1, "project", "calling at::mm, which reached at::"),
        (["throw", "plain"], 134, "project", "calling at::mm, which reached at::"),
    ],
)
def test_a_crash_of_rank_1_names_its_function_and_line(
    launcher, training, arguments, code, function, call
):
    result = launcher.run("-n", 2, training, *arguments)
    assert result.returncode == code
    assert result.stderr.count("Its stack:") == 1
    assert "rank 1 (" in result.stderr
    stack = stack_after("Its stack:", result.stderr)
    assert stack.pop(0) == f"{function} at {at(arguments[0])}"
    assert call is None or call in stack.pop(0)
    assert stack.pop(0) == f"train at {at(f'{arguments[0]} in train')}"
    assert stack.pop(0).startswith("main at faulty_training.cpp:")
    assert stack == ([] if "plain" in arguments else ["calling xlaunch::run"])


def test_an_uncaught_exception_is_the_cause_even_if_a_peer_is_seen_to_end_first(launcher, training):
    slow_to_end = [*sh('"$@"; code=$?; sleep "$RANK"; exit $code'), "-"]
    result = launcher.run("-n", 2, *slow_to_end, training, "throw", "plain")
    assert "xlaunch: rank 0 (" not in result.stderr
    report = result.stderr.partition("xlaunch: rank 1 (")[2].splitlines()
    assert report[1].strip() == "mat2 must be a matrix"
    assert stack_after("Its stack:", result.stderr)[0] == f"project at {at('throw')}"


def test_an_endless_loop_of_rank_1_is_named(launcher, training):
    result = launcher.run("-n", 2, "--hang-timeout", 5, training, "loop")
    assert result.returncode == 124
    assert stack_after("The stack of rank 1:", result.stderr)[:2] == [
        f"search_for_ever at {at('loop')}",
        f"train at {at('loop in train')}",
    ]
    assert stack_after("The stack of rank 0:", result.stderr)[:2] == [
        f"train at {at('backward')}",
        "calling xlaunch::Runtime::backward",
    ]


def test_a_loaders_worker_that_holds_up_a_rank_is_shown(launcher, training):
    result = launcher.run("-n", 3, "--hang-timeout", 5, training, "worker_loop")
    assert result.returncode == 124
    stack = stack_after("The stack of rank 2:", result.stderr)
    worker = stack[stack.index("In another thread:") + 1 :]
    assert worker[0] == f"search_for_ever at {at('loop')}"
    assert worker[1].endswith(f"get at {at('worker_loop')}")
    assert "The stack of ranks 0, 1:" in result.stderr


def test_an_exception_in_a_loaders_worker_is_shown_where_it_was_thrown(launcher, training):
    result = launcher.run("-n", 2, training, "worker_throw")
    assert result.returncode == 1
    assert stack_after("Its stack:", result.stderr)[0].endswith(f"get at {at('worker_throw')}")


@pytest.mark.parametrize("fault", ["worker_null", "hook_null"])
def test_a_crash_in_code_that_a_library_calls(launcher, training, fault):
    stack = stack_after("Its stack:", launcher.run("-n", 2, training, fault).stderr)
    first = stack.index(f"read_label at {at('null')}")
    assert stack[:first] == (["In another thread:"] if fault == "worker_null" else [])
    assert stack[first + 1].endswith(at(fault))


@pytest.mark.parametrize(
    ("fault", "heading"), [("null", "1 got SIGSEGV. Its stack:"), ("throw", "of rank 1:")]
)
def test_with_no_launcher_only_the_rank_at_fault_prints_its_stack(training, fault, heading):
    os.mkdir("tools")
    os.symlink(training.with_name("xlaunch-symbolize"), "tools/xlaunch-symbolize")
    result = subprocess.run(
        [shutil.copy(training, "./train"), fault, "spawn"],
        env=os.environ | {"PATH": os.path.abspath("tools"), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert stack_after(heading, result.stderr)[0].endswith(at(fault))
    assert result.stderr.count("main at ") == 1


@pytest.mark.full
@pytest.mark.parametrize("fault", ["null", "throw"])
def test_under_torchrun_the_rank_is_not_stopped_before_its_stack(training, fault):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    result = subprocess.run(
        [*torchrun, "--nproc-per-node=2", training, fault],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert at(f"{fault} in train") in result.stderr
    assert result.stderr.count("main at ") == 1


def test_a_bad_setting_gets_no_stack(training):
    for manner in "plain", "run":
        env = os.environ | {"XLAUNCH_BACKEND": "nccl", "XLAUNCH_DEVICE": "cpu"}
        result = subprocess.run([training, "none", manner], env=env, capture_output=True, text=True)
        assert "cannot carry tensors on cpu" in result.stderr
        assert "stack" not in result.stderr
