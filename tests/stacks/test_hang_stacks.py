"""The stacks in the warning and the report of a hang, for ranks without libtorch."""

from functools import partial
from pathlib import Path

import pytest
from jobs import free_port, read_until, sh
from stack_lines import place, stack_after

at = partial(place, "plain_rank.cpp")
WARNS = ["--hang-warning", 0.5, "--hang-timeout", 1000]


@pytest.fixture
def rank(xlaunch):
    return xlaunch.with_name("plain_rank")


@pytest.fixture(params=[1, 2], ids=["one node", "two nodes"])
def start_four(request, launcher, rank):
    """Starts three ranks that wait, and one that spins. The first launcher is node 0's."""

    def start(*flags):
        meeting = ["--nnodes", request.param, "--master-addr", "127.0.0.1"]
        meeting += ["--master-port", free_port(), "-n", 4 // request.param]
        return [
            launcher.start(*meeting, "--node-rank", node, *flags, rank, *["wait"] * 3, "spin")
            for node in range(request.param)
        ]

    return start


def test_a_hang_shows_the_late_rank_and_then_the_others_as_one(launcher, start_four):
    for result in map(launcher.finish, start_four("--hang-timeout", 1)):
        assert result.returncode == 124
        late, others = "The stack of rank 3:", "The stack of ranks 0, 1, 2:"
        assert stack_after(late, result.stderr)[0] == f"spin at {at('spin')}"
        assert stack_after(others, result.stderr)[0] == f"wait_for_peers at {at('wait')}"
        assert result.stderr.rindex(late) < result.stderr.rindex(others)


def test_a_warning_shows_them_and_the_ranks_go_on(launcher, start_four):
    job = start_four(*WARNS)[0]
    for text in "warning", "The stack of rank 3:", at("spin"), "ranks 0, 1, 2:", at("wait"):
        read_until(job.stderr, text)
    assert len(launcher.ranks()) == 4


def test_a_warning_does_not_end_a_sleep(launcher, rank):
    job = launcher.start("-n", 2, *WARNS, rank, "wait", "sleep")
    read_until(job.stderr, "Not known: a signal could end its sleep early")
    read_until(job.stderr, at("wait"))
    assert not Path("woken").exists()


@pytest.mark.parametrize(
    ("fault", "first_line"),
    [
        ("sleep", f"sleep_long at {at('sleep')}"),
        ("blocked", "Not known: it has blocked SIGURG."),
        ("freeze", "Not known: it is stopped."),
    ],
)
def test_at_the_time_out_a_wrapped_rank_gives_its_stack_or_a_reason(
    launcher, rank, fault, first_line
):
    wrapped = [*sh('"$@"; exit'), "-", rank, "wait", fault]
    result = launcher.run("-n", 2, "--hang-timeout", 1, *wrapped)
    assert result.returncode == 124
    assert stack_after("The stack of rank 1:", result.stderr)[0] == first_line


def test_a_rank_with_an_older_runtime_is_left_alone(launcher, rank):
    job = launcher.start("-n", 2, *WARNS, rank, "wait", "old_runtime")
    read_until(job.stderr, "The stack of rank ")
    read_until(job.stderr, "0:")
    assert len(launcher.ranks()) == 2
    job.terminate()
    assert "The stack of" not in launcher.finish(job).stderr
