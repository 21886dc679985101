"""Real Open MPI and MPICH on two test hosts. They reach the second by nsenter, in place of ssh."""

import os
import shlex
from pathlib import Path

import pytest
from jobs import sh
from small_gpt import assert_as_undisturbed, small_gpt

PLACE = sh("echo $(hostname) $RANK/$WORLD_SIZE")


def agent_for(host):
    # As over ssh, nothing of mpirun's environment arrives by itself.
    enter = shlex.join([*host.through, "env", "-i", f"PATH={os.environ['PATH']}", "sh", "-c"])
    agent = Path("agent").resolve()
    agent.write_text(f'#!/bin/sh\nshift\nexec {enter} "$*"\n')
    agent.chmod(0o755)
    return agent


@pytest.fixture
def hydra(servers_dir, network):
    first, second = network(2)
    options = ["-launcher", "rsh", "-launcher-exec", agent_for(second)]
    options += ["-genv", "OMP_NUM_THREADS", 1]

    def run(hosts, *command, **more):
        return first.run(servers_dir / "mpiexec.hydra", *options, "-hosts", hosts, *command, **more)

    return run


@pytest.fixture
def mpirun(require, network):
    require("mpirun.openmpi")
    first, second = network(2)
    agent = agent_for(second)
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
    output = mpirun("node1,node2", xlaunch, "run", "-n", 2, *PLACE).stdout
    assert sorted(output.splitlines()) == ["node1 0/4", "node1 1/4", "node2 2/4", "node2 3/4"]


def in_pbs_job(*hosts):
    Path("nodes").write_text("".join(f"{host}\n" for host in hosts))
    # Without PBS_ENVIRONMENT, Hydra does not look for PBS itself.
    return ["-genv", "PBS_NODEFILE", Path("nodes").resolve()]


def test_hydras_ranks_find_rank_0_in_the_allocation(hydra, xlaunch):
    train = [*small_gpt(xlaunch, "out"), "--steps", 2]
    output = hydra("node1:1,node2:2", *in_pbs_job("node1", "node2"), *train).stdout
    assert output.count("Training on") == output.count("Training on 3 x") == 1


def test_hydras_ranks_ask_for_an_address_that_nothing_tells(hydra, xlaunch):
    result = hydra("node1,node2", *small_gpt(xlaunch, "out"), check=False)
    assert result.returncode != 0
    assert "give them its host in MASTER_ADDR" in result.stderr
    assert not Path("out/metrics.jsonl").exists()


def test_hydra_can_start_the_launchers(hydra, xlaunch):
    launch = [xlaunch, "run", "-n", 2, *PLACE]
    output = hydra("node1,node2", *in_pbs_job("node1", "node2"), *launch).stdout
    assert sorted(output.splitlines()) == ["node1 0/4", "node1 1/4", "node2 2/4", "node2 3/4"]

    assert "`mpiexec -ppn 1`" in hydra("node1:2", *launch, check=False).stderr
    on_other_host = [*in_pbs_job("node2", "node1"), xlaunch, "run", "--dry-run", "true"]
    assert "needs the address of node 0" in hydra("node1,node2", *on_other_host).stderr


def test_a_plain_pmi_starter_makes_one_job(servers_dir, network, xlaunch):
    (host,) = network(1)
    start = [servers_dir / "mpiexec.gforker", "-n", 2, "env", "MASTER_ADDR=localhost"]
    output = host.run(*start, "OMP_NUM_THREADS=1", *small_gpt(xlaunch, "out"), "--steps", 2).stdout
    assert output.count("Training on") == output.count("Training on 2 x cpu with the shm") == 1
