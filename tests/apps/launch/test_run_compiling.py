"""Compiling is no hang, and a hang in an XLA device is named; on one node and on two."""

import re
from pathlib import Path

import pytest
from jobs import free_port, stand_ins

FLAGS = ["--hang-warning", 1.5, "--hang-timeout", 2, "--pjrt-plugin", "plugin.so"]
COMPILE = "attach(); put(compilations=1); "
# The launchers have a moment to hear of the compiling, however slow the machine is.
LATER = "after('ready1'); time.sleep(0.5); "


@pytest.fixture(params=["one node", "two nodes"])
def two_ranks(request, launcher):
    """Runs a script for each rank, and gives the exit code and what the first launcher said."""
    Path("plugin.so").touch()
    nodes = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]

    def run(*scripts):
        commands = [stand_ins(*scripts)]
        if request.param == "two nodes":
            commands = [[*nodes, "--node-rank", n, *stand_ins(s)] for n, s in enumerate(scripts)]
        jobs = [launcher.start(*FLAGS, *command) for command in commands]
        results = [launcher.finish(job) for job in jobs]
        assert len({result.returncode for result in results}) == 1
        return results[0].returncode, re.sub(r" \(\S+, pid \d+\)", "", results[0].stderr)

    return run


def test_waits_of_the_host_and_the_device_may_outlast_the_timeout(two_ranks):
    waiter = LATER + "enter(); time.sleep(3); wait_on_device('all_reduce'); time.sleep(3); ready()"
    code, said = two_ranks(waiter, COMPILE + "enter(); ready(); after('ready0')")
    assert code == 0
    assert "warning" not in said


def test_hang_after_compiling_gets_the_whole_timeout(two_ranks):
    compiler = COMPILE + "ready(); time.sleep(4); put(compilations=0); time.sleep(0.5); "
    code, said = two_ranks(LATER + "enter(); stay()", compiler + "Path('on').touch(); stay()")
    assert code == 124
    assert "rank 1 has not arrived" in said
    assert Path("on").exists()


def test_rank_frozen_while_compiling_is_named(two_ranks):
    code, said = two_ranks(LATER + "enter(); stay()", COMPILE + "enter(); freeze()")
    assert code == 124
    assert "rank 0 waits in all_reduce #812 at step 203; rank 1 is stopped while compiling" in said


def test_rank_killed_while_compiling_is_named(two_ranks):
    killed = COMPILE + "ready(); after('ready0'); os.kill(os.getpid(), signal.SIGKILL)"
    code, said = two_ranks(LATER + "enter(); ready(); stay()", killed)
    assert code == 137
    assert "rank 1 was killed by SIGKILL at step 203, while compiling" in said


def test_hang_in_the_device_names_its_rank_and_no_gpu(two_ranks):
    stuck = "attach(); wait_on_device('a kernel'); ready(); stay()"
    code, said = two_ranks("after('ready1'); attach(); wait_on_device('all_reduce'); stay()", stuck)
    assert code == 124
    assert "rank 0 waits in all_reduce on the device; rank 1 has a program on its device" in said
    assert not re.search("GPU|CUDA|kernel", said)
