"""Real Open MPI on two test hosts. Its daemon reaches the second by nsenter, in place of ssh."""

import os
import shlex
from pathlib import Path

import pytest
from jobs import sh
from small_gpt import assert_as_undisturbed, small_gpt


@pytest.fixture
def mpirun(require, network):
    require("mpirun.openmpi")
    first, second = network(2)
    # As over ssh, nothing of mpirun's environment arrives by itself.
    enter = shlex.join([*second.through, "env", "-i", f"PATH={os.environ['PATH']}", "sh", "-c"])
    agent = Path("agent").resolve()
    agent.write_text(f'#!/bin/sh\nshift\nexec {enter} "$*"\n')
    agent.chmod(0o755)
    options = ["--allow-run-as-root", "--bind-to", "none", "-x", "OMP_NUM_THREADS=1"]
    options += ["--mca", "plm_rsh_agent", agent, "--mca", "orte_tmpdir_base", "/run"]

    def run(hosts, *command, **more):
        return first.run("mpirun.openmpi", *options, "--host", hosts, *command, **more)

    return run


def test_a_program_started_by_mpirun_finds_its_ranks(mpirun, xlaunch, launcher):
    output = mpirun("node1,node2", *small_gpt(xlaunch, "out"), "--steps", 10).stdout
    assert "Training on 2 x" in output
    assert "shm backend" not in output
    assert_as_undisturbed(launcher, "out", 10)


def test_hosts_may_be_uneven_and_mapped_by_node(mpirun, xlaunch):
    train = [*small_gpt(xlaunch, "out"), "--steps", 2]
    output = mpirun("node1:2,node2:1", "--map-by", "node", *train).stdout
    assert output.count("Training on 3 x") == 1


def test_ranks_on_another_host_than_mpiruns_need_no_address(mpirun, xlaunch):
    output = mpirun("node2:2", *small_gpt(xlaunch, "out"), "--steps", 2).stdout
    assert "Training on 2 x cpu with the shm backend" in output


def test_mpirun_can_start_the_launchers(mpirun, xlaunch):
    place = sh("echo $(hostname) $RANK/$WORLD_SIZE")
    output = mpirun("node1,node2", xlaunch, "run", "-n", 2, *place).stdout
    assert sorted(output.splitlines()) == ["node1 0/4", "node1 1/4", "node2 2/4", "node2 3/4"]
