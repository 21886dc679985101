"""`xlaunch sweep --slurm`, on a real SLURM."""

import gzip
import json
import subprocess
from pathlib import Path

from bars import write_bars
from slurm_cluster import finish
from sweeps import (
    GRID,
    LRA_GRID,
    PRODUCT,
    PRODUCTS,
    SMALL_LRA,
    check_lra_results,
    results,
    start_counts,
    starts,
    wait_for_half_of_lra,
    wait_for_starts,
)


def test_a_killed_sweep_finds_its_array_again(slurm, xlaunch):
    Path("hold").touch()
    Path("fail-3-5").touch()
    command = [xlaunch, "sweep", "--slurm", *GRID, *PRODUCT]
    first = slurm.start(*command)
    wait_for_starts(4)
    first.kill()
    finish(first)

    local = slurm.run(xlaunch, "sweep", *GRID, *PRODUCT, check=False)
    assert "is in SLURM's queue" in local.stderr
    status = slurm.run(
        xlaunch, "sweep", "--status", *GRID, *PRODUCT, check=False, env={"SQUEUE_STATES": "PD"}
    )
    assert status.stdout.count("in SLURM") == 4
    second = slurm.start(*command)
    assert "waiting for 4 of 4" in second.stderr.readline()
    Path("hold").unlink()
    exit_code, output = finish(second)
    assert exit_code == 1
    assert "the disk is on fire" in output
    assert results()[2] == ["3", "failed", "21", "incomplete"]
    assert len({lines[0]["SLURM_ARRAY_JOB_ID"] for lines in starts().values()}) == 1

    Path("fail-3-5").unlink()
    slurm.run(*command)
    assert results() == PRODUCTS
    assert start_counts() == {"a=2,b=5": 1, "a=2,b=7": 1, "a=3,b=5": 2, "a=3,b=7": 1}


def test_each_run_gets_its_own_resources_and_its_text(slurm, xlaunch):
    folder, text = "o u%jt", "'$(touch ran)'\n#SBATCH --hold"
    axes = ["--set", "nodes=1,2", "--arg", "a=2,3", "--metric", "product", "--out", folder]
    command = [xlaunch, "sweep", "--slurm", "--parallel", 1, "--setup", "trap : EXIT; cd /", *axes]
    script = slurm.run(*command, "--dry-run", *PRODUCT, text).stdout
    assert script.count("#SBATCH --array=0-1%1\n") == 2
    first = "#!/bin/bash" + script.split("#!/bin/bash")[1]
    subprocess.run(["shellcheck", "-"], input=first, text=True, check=True)
    assert not Path(folder).exists()

    slurm.run(*command, *PRODUCT, text)
    assert results(folder)[1:] == [["1", "2", "3", "2.5"], ["2", "2", "3", "2.5"]]
    for name, (start,) in starts(folder).items():
        assert start["argv"][0] == text
        assert start["SLURM_JOB_NUM_NODES"] == start["WORLD_SIZE"] == name[-1]


def test_a_task_that_saves_requeues_itself_and_a_failed_set_up_is_shown(slurm, xlaunch):
    command = [xlaunch, "sweep", "--slurm", "--arg", "a=2"]
    broken = slurm.run(*command, "--setup", "false", *PRODUCT, check=False)
    assert "the set-up failed at: false" in broken.stderr

    def states():
        sweep = json.loads(slurm.run(xlaunch, "status", "--json", "sweep").stdout)
        return sweep["state"], sweep["runs"][0]["state"], sweep["runs"][0]["waiting"]

    assert states() == ("failed", "failed", False)

    Path("hold").touch()
    slurm.run(*command, "--no-wait", *PRODUCT)
    wait_for_starts(1)
    job = starts()["a=2"][0]["SLURM_JOB_ID"]
    assert states() == ("running", "running", False)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_for_requeue(job)
    assert states() == ("running", "stopped", True)
    Path("hold").unlink()
    waiting = slurm.start(*command, *PRODUCT)
    slurm.start_now(job)
    assert finish(waiting)[0] == 0
    assert [start["SLURM_JOB_ID"] for start in starts()["a=2"]] == [job, job]
    assert states() == ("finished", "finished", False)


def test_lra_gives_its_matrix_after_being_killed_half_way(slurm, xlaunch, tmp_path):
    write_bars(tmp_path, "train", 300, gzip.open)
    write_bars(tmp_path, "t10k", 50, open)
    program = xlaunch.with_name("train_lra")
    command = [xlaunch, "sweep", "--slurm", "--parallel", 1, *LRA_GRID, program, *SMALL_LRA]
    first = slurm.start(*command)
    wait_for_half_of_lra()
    first.kill()
    slurm.clear()
    finish(first)
    second = slurm.run(*command)
    assert "have finished already" in second.stderr
    assert "submitted" in second.stderr
    check_lra_results()
