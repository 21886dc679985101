"""The stack in the report of a crash, for a rank without libtorch."""

import os
import platform
import re
import resource
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from jobs import PATIENCE, free_port, sh, wait_for_files
from stack_lines import place, stack_after

at = partial(place, "plain_rank.cpp")
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64's faults")


@pytest.fixture
def rank(xlaunch):
    return xlaunch.with_name("plain_rank")


def run_alone(*command, **options):
    options = {"stderr": subprocess.PIPE} | options
    return subprocess.run(command, text=True, timeout=PATIENCE, **options)


@pytest.mark.parametrize(
    ("fault", "function", "marker", "code"),
    [
        ("null", "store", "null", 128 + signal.SIGSEGV),
        ("bus", "read_past_file", "bus", 128 + signal.SIGBUS),
        ("overflow", "recurse", "overflow", 128 + signal.SIGSEGV),
        ("free_twice", "free_twice", "free_twice", 128 + signal.SIGABRT),
        ("wreck_stack", "wreck_stack", "wreck_stack", 128 + signal.SIGSEGV),
        ("uncaught", "throw_error", "throw", 128 + signal.SIGABRT),
        ("caught", "throw_error", "throw", 1),
        pytest.param("call_null", "call_null", "call_null", 128 + signal.SIGSEGV, marks=ON_X86),
        pytest.param("divide", "divide", "divide", 128 + signal.SIGFPE, marks=ON_X86),
        pytest.param("trap", "trap", "trap", 128 + signal.SIGILL, marks=ON_X86),
    ],
)
def test_the_first_frame_is_where_it_broke(launcher, rank, fault, function, marker, code):
    result = launcher.run("-n", 2, rank, "wait", fault)
    assert result.returncode == code
    stack = stack_after("Its stack:", result.stderr)
    assert stack[0].startswith(f"{function} at {at(marker)}"), stack
    assert len(stack) < 8

    alone = run_alone(rank, fault)
    assert alone.returncode == (128 - code if code > 128 else code)
    heading = "Its stack:" if code > 128 else "the stack of rank 0:"
    assert f"{function} at " in alone.stderr.partition(heading)[2].splitlines()[1]


def test_inlined_calls_are_frames_and_the_standard_library_is_folded(launcher, rank):
    assert stack_after("Its stack:", launcher.run("-n", 1, rank, "null").stderr) == [
        f"store at {at('null')}",
        f"write_null at {at('inlined')}",
        f"main at {at('main')}",
        "calling std::function::operator()",
    ]


def test_threads_that_crash_together_give_one_stack(rank):
    result = run_alone(rank, "threads")
    assert result.returncode == -signal.SIGSEGV
    assert result.stderr.count("Its stack:") == 1
    assert stack_after("Its stack:", result.stderr)[:2] == [
        "In another thread:",
        f"store at {at('null')}",
    ]


@pytest.mark.parametrize(
    ("fault", "function"),
    [("null", "write_null"), ("lambda", "main::<lambda"), ("called_lambda", "main::<lambda")],
)
def test_without_debug_information_functions_are_named(launcher, rank, fault, function):
    subprocess.run(["strip", "--strip-debug", "-o", "released", rank], check=True)
    stack = stack_after("Its stack:", launcher.run("-n", 1, "./released", fault).stderr)
    assert stack[0].startswith(function)
    assert stack[0].endswith(" in released")
    assert stack[-1] == "Build with -g for files and lines."
    assert sum(line.startswith(function) for line in stack) == 1


def test_code_that_was_inlined_into_a_librarys_template_is_named_by_its_arguments(launcher, rank):
    subprocess.run(["strip", "--strip-debug", "-o", "released", rank], check=True)
    result = launcher.run("-n", 1, "./released", "thread_lambda")
    _, template, advice = stack_after("Its stack:", result.stderr)
    assert "main::{lambda" in template
    assert advice == "Build with -g for files and lines."


def test_a_stripped_program_is_not_told_to_use_g(launcher, rank):
    subprocess.run(["strip", "-o", "stripped", rank], check=True)
    stack = stack_after("Its stack:", launcher.run("-n", 1, "./stripped", "null").stderr)
    assert "stripped+0x" in stack[0]
    assert "it is stripped" in stack[-1]


@pytest.mark.parametrize("symbolizer", [None, "#!/bin/sh\necho wrong; exit 1", "no program"])
def test_without_a_symbolizer_the_offsets_serve_addr2line(launcher, xlaunch, rank, symbolizer):
    launcher.program = Path(shutil.copy(xlaunch, ".")).absolute()
    copy = Path(shutil.copy(rank, ".")).absolute()
    if symbolizer:
        Path("xlaunch-symbolize").write_text(symbolizer)
        Path("xlaunch-symbolize").chmod(0o755)
    env = {"PATH": "/usr/bin:/bin"}
    for result in launcher.run("-n", 1, copy, "null", env=env), run_alone(copy, "null", env=env):
        assert result.returncode in (139, -11)
        stack = stack_after("Its stack:", result.stderr)
        assert "need xlaunch-symbolize" in stack[-1]
        file, offset = stack[0].rsplit("+", 1)
        line = subprocess.check_output(["addr2line", "-se", file, offset], text=True)
        assert line.split()[0] == at("null")


def test_a_stuck_symbolizer_does_not_hold_up_a_stop(launcher, xlaunch, rank):
    launcher.program = Path(shutil.copy(xlaunch, ".")).absolute()
    Path("xlaunch-symbolize").write_text("#!/bin/sh\ntouch begun; sleep 10; touch waited")
    Path("xlaunch-symbolize").chmod(0o755)
    job = launcher.start("-n", 1, rank, "null")
    wait_for_files("begun")
    job.terminate()
    result = launcher.finish(job)
    assert result.returncode == 139
    assert "plain_rank+0x" in result.stderr
    assert not Path("waited").exists()


def test_a_program_that_was_rebuilt_gives_no_lines_of_the_new_one(launcher, rank):
    job = launcher.start("-n", 1, shutil.copy(rank, "./train"), "spin")
    wait_for_files("ready0")
    os.replace(shutil.copy(rank, "new"), "train")
    os.kill(launcher.ranks()[0], signal.SIGABRT)
    report = launcher.finish(job).stderr
    assert "train (deleted)+0x" in report
    assert "plain_rank.cpp" not in report
    assert "replaced since it started" in report


def test_a_deadlock_in_the_handler_still_ends_with_the_signal(launcher, rank):
    assert launcher.run("-n", 1, rank, "deadlock").returncode == 128 + signal.SIGSEGV


def test_a_closed_pipe_does_not_change_the_signal(rank):
    read_end, write_end = os.pipe()
    os.close(read_end)
    assert run_alone(rank, "null", stderr=write_end).returncode == -signal.SIGSEGV
    os.close(write_end)


def test_an_earlier_handler_keeps_its_signal(launcher, rank):
    assert launcher.run("-n", 1, rank, "own_handler").returncode == 42


def test_a_forked_child_is_no_rank(launcher, rank):
    result = launcher.run("-n", 1, rank, "child")
    assert (result.returncode, result.stdout) == (3, "signal 11\n")
    assert "stack" not in result.stderr.replace(str(rank), "")


def test_a_core_dump_shows_the_fault_and_not_the_handler(rank):
    _, most = resource.getrlimit(resource.RLIMIT_CORE)
    if most == 0 or not re.fullmatch(
        r"core[^/]*", Path("/proc/sys/kernel/core_pattern").read_text()
    ):
        pytest.skip("needs core dumps in the working folder")
    run_alone(*sh('ulimit -c "$(ulimit -Hc)"; exec "$0" null'), rank)
    (core,) = Path().glob("core*")
    gdb = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
    asked = ["-ex", "frame", "-ex", "print $_siginfo.si_code"]
    shown = subprocess.run([*gdb, *asked, rank, core], capture_output=True, text=True).stdout
    assert re.search(rf"#0 .*store .*{at('null')}", shown), shown
    assert "$1 = 1" in shown  # SEGV_MAPERR


def test_each_attempt_of_a_wrapped_program_has_its_stack(launcher, rank):
    result = launcher.run("-n", 1, "--max-restarts", 1, *sh('"$0" null; exit'), rank)
    assert result.stderr.count(at("null")) == 2


def test_a_crash_on_another_node_is_shown_on_the_first(launcher, rank):
    flags = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port(), "-n", 1]
    nodes = [launcher.start(*flags, "--node-rank", node, rank, "wait", "null") for node in (0, 1)]
    for result in map(launcher.finish, nodes):
        assert result.returncode == 139
        assert stack_after("Its stack:", result.stderr)[0] == f"store at {at('null')}"
