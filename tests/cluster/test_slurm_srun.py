"""Launchers and programs that a real srun starts."""

import json
import os
import pty
import random
import shlex
import subprocess
from pathlib import Path

import pytest
from jobs import PATIENCE, sh
from slurm_cluster import log
from small_gpt import assert_as_undisturbed, small_gpt

TEMPLATE = Path(__file__).parents[2] / "scripts" / "template.sbatch"
PLACE = sh("echo $(hostname) $RANK/$WORLD_SIZE")


def places(output):
    return sorted(line for line in output.splitlines() if line.startswith("node"))


def test_srun_xlaunch_run_needs_no_flags_and_wins_over_the_file(slurm, xlaunch):
    Path("xlaunch.toml").write_text("""
        cluster = {nodes = 5, node_rank = 3, master_addr = "elsewhere"}
        hardware.processes = 2
    """)
    output = slurm.run("srun", "-N2", xlaunch, "run", *PLACE).stdout
    assert places(output) == ["node1 0/4", "node1 1/4", "node2 2/4", "node2 3/4"]
    # A step may use a part of its job's nodes.
    output = slurm.run("salloc", "-N2", "srun", "-N1", "-n1", "-r1", xlaunch, "run", *PLACE).stdout
    assert places(output) == ["node2 0/2", "node2 1/2"]


def test_a_batch_or_salloc_shell_is_not_a_task(slurm, xlaunch):
    assert places(slurm.run("salloc", "-N2", xlaunch, "run", *PLACE).stdout) == ["node1 0/1"]
    script = '#!/bin/sh\nexec "$@"\n'
    train = [*small_gpt(xlaunch, "out"), "--steps", 1]
    job = slurm.run("sbatch", "--parsable", "-N2", "-n4", "/dev/stdin", *train, input=script)
    assert slurm.wait_for_end(job.stdout.strip()) == "COMPLETED"
    assert "Training on 1 x" in log(job.stdout.strip())


def in_terminal(slurm, *command, typed=""):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb") as terminal:
        streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        process = slurm.login.start(*command, env=slurm.environment(), **streams)
        keyboard.write(typed.encode())
        assert process.wait(PATIENCE) == 0


def test_a_pty_shell_is_alone_and_its_srun_is_one_job(slurm, xlaunch):
    launch = shlex.join([str(xlaunch), "run", *PLACE])
    train = shlex.join(map(str, [*small_gpt(xlaunch, "out"), "--steps", 1]))
    Path("typed").write_text(f"""
        {launch} >alone
        setsid --wait {launch} >detached
        srun --overlap {launch} >step
        srun --overlap --unbuffered {train} >trained
    """)
    in_terminal(slurm, "srun", "-N2", "--pty", "bash", "--norc", typed=". ./typed; exit\n")
    assert Path("alone").read_text() == Path("detached").read_text() == "node1 0/1\n"
    assert places(Path("step").read_text()) == ["node1 0/2", "node2 1/2"]
    output = Path("trained").read_text()
    assert output.count("Training on") == output.count("Training on 2 x") == 1


def test_the_tasks_of_srun_pty_are_one_job(slurm, xlaunch):
    in_terminal(slurm, "srun", "-N2", "--pty", xlaunch, "run", *sh("touch $RANK-of-$WORLD_SIZE"))
    assert sorted(map(str, Path().glob("*-of-*"))) == ["0-of-2", "1-of-2"]


@pytest.mark.parametrize("submitter", ["task", "worker", "mpi-rank"])
def test_a_script_that_a_step_submits_has_its_own_allocation(slurm, require, xlaunch, submitter):
    launch = shlex.join([str(xlaunch), "run", *PLACE])
    train = shlex.join(map(str, [*small_gpt(xlaunch, "out"), "--steps", 1]))
    Path("next").write_text(f"""#!/bin/sh -e
        {launch} >alone
        srun -N2 -n2 {launch} >step
        exec {train}
    """)
    starter = ["srun", "-N2", "--mpi=pmi2", *([xlaunch, "run"] if submitter == "worker" else [])]
    if submitter == "mpi-rank":
        require("mpirun.openmpi")
        starter = ["salloc", "-N2", "mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none"]
        starter += ["--mca", "orte_tmpdir_base", "/run"]
    submit = sh('[ "$(hostname)" = node1 ] || sbatch --parsable -N2 next')
    job = slurm.run(*starter, *submit).stdout.strip()
    assert slurm.wait_for_end(job) == "COMPLETED", log(job)
    assert Path("alone").read_text() == "node1 0/1\n"
    assert places(Path("step").read_text()) == ["node1 0/2", "node2 1/2"]
    assert "Training on 1 x" in log(job)


def test_salloc_from_a_step_has_its_own_allocation(slurm, xlaunch):
    allocate = sh('[ "$SLURM_PROCID" = 1 ] || exec salloc -N2 "$@"')
    output = slurm.run("srun", "-N2", *allocate, "-", xlaunch, "run", *PLACE).stdout
    assert places(output) == ["node1 0/1"]


def test_hydra_in_a_job_needs_no_address(slurm, xlaunch, servers_dir):
    hydra = [servers_dir / "mpiexec.hydra", "-ppn", 1]
    output = slurm.run("salloc", "-N2", *hydra, xlaunch, "run", *PLACE).stdout
    assert places(output) == ["node1 0/2", "node2 1/2"]


def test_several_launchers_on_a_node_are_refused(slurm, xlaunch):
    result = slurm.run("srun", "-N2", "-n3", xlaunch, "run", "true", check=False)
    assert result.returncode == 2
    assert result.stderr.count("srun --ntasks-per-node=1") == 3


def test_slurms_gpu_ids_are_not_taken_for_indices(slurm, xlaunch):
    slurm.run("sbatch", "-w", "node1", "--gpus-per-node=1", "--wrap=touch taken; sleep 600")
    slurm.run(*sh("until [ -e taken ]; do sleep 0.05; done"))
    plan = 'echo $SLURM_STEP_GPUS >&2; exec "$0" run --device cuda --gpus 0 --dry-run --json true'
    result = slurm.run("srun", "-w", "node1", "--gpus-per-node=1", *sh(plan), xlaunch)
    assert result.stderr.startswith("1\n")
    (worker,) = json.loads(result.stdout)["workers"]
    assert (worker["env"]["LOCAL_RANK"], worker["env"]["CUDA_VISIBLE_DEVICES"]) == ("0", "1")


def test_the_template_runs(slurm, xlaunch):
    path = {"PATH": f"{xlaunch.parent}:{os.environ['PATH']}"}
    job = slurm.run("sbatch", "--parsable", TEMPLATE, *PLACE, env=path).stdout.strip()
    assert slurm.wait_for_end(job) == "COMPLETED", log(job)
    assert places(log(job)) == ["node1 0/2", "node2 1/2"]


def test_a_program_started_by_srun_finds_its_ranks(slurm, xlaunch, launcher):
    output = slurm.run("srun", "-N2", *small_gpt(xlaunch, "out"), "--steps", 10).stdout
    assert "Training on 2 x" in output
    assert_as_undisturbed(launcher, "out", 10)


def test_a_task_that_crashes_prints_its_stack(slurm, xlaunch):
    training = xlaunch.with_name("faulty_training")
    result = slurm.run("srun", "-N2", "--kill-on-bad-exit", training, "null", check=False)
    assert "rank 1 got SIGSEGV. Its stack:\n  read_label at " in result.stderr
    assert result.stderr.count("main at ") == 1


def test_tasks_may_be_uneven_and_dealt_round_the_nodes(slurm, xlaunch):
    train = [*small_gpt(xlaunch, "out"), "--steps", 2]
    output = slurm.run("srun", "-N2", "-n3", "--distribution=cyclic", "--mpi=pmi2", *train).stdout
    assert output.count("Training on 3 x") == 1


def test_a_folder_that_nodes_do_not_share_is_refused(slurm, xlaunch):
    train = [*small_gpt(xlaunch, "/run/out"), "--steps", 2]
    result = slurm.run("srun", "-N2", xlaunch, "run", *train, check=False)
    assert result.returncode == 2
    assert "rank 1 cannot see what rank 0 writes in /run/out/checkpoints" in result.stderr


def random_hostlist(rng):
    def numbers():
        low = rng.choice([0, 1, 8, 97, 998, rng.randrange(5000)])
        width = rng.choice([0, 0, 2, 3, 5])
        high = low + rng.randrange(4)
        return f"{low:0{width}}" + rng.choice(["", f"-{high:0{width}}"])

    def pattern():
        name = rng.choice(["c", "tux", "gpu-a100-", "rack1_n", "x.y", "n0"])
        groups = [
            f"[{','.join(numbers() for _ in range(rng.randint(1, 3)))}]"
            for _ in range(rng.randrange(3))
        ]
        return name + rng.choice(["_b", "-", "n"]).join(groups)

    return ",".join(pattern() for _ in range(rng.randint(1, 3)))


def test_hostlists_are_expanded_as_by_scontrol(slurm, xlaunch):
    rng = random.Random(0)
    lists = ["c[042-043,045]", "rack[0-1]_b[2,3]", "tux[2,1-2]", "a,b"]
    lists += [random_hostlist(rng) for _ in range(300)]
    each = 'for list; do scontrol show hostnames "$list" | paste -sd " "; done'
    theirs = slurm.run(*sh(each), "-", *lists).stdout.splitlines()
    ours = subprocess.check_output([xlaunch.with_name("print_hosts"), *lists], text=True)
    assert dict(zip(lists, ours.splitlines(), strict=True)) == dict(zip(lists, theirs, strict=True))
