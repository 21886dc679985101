"""Sharing the machine out among a sweep's runs, and going on after a stop."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from jobs import sh, wait_for, wait_for_files
from sweeps import GRID, PRODUCT, PRODUCTS, results, start_counts, starts, wait_for_starts


def noted(name):
    return sorted(line[name] for lines in starts().values() for line in lines)


@pytest.mark.parametrize(
    ("flags", "first_gpus"),
    [
        ([], ["0", "1", "2", "3"]),
        (["-n", 2], ["1,0", "3,2"]),
        (["-n", 3], ["3,2,1"]),
        (["-n", "auto"], ["3,2,1,0"]),
        (["--gpus", "0,3"], ["0", "3"]),
        (["--parallel", 3], ["1", "2", "3"]),
    ],
)
def test_each_gpu_serves_one_run_at_a_time(launcher, mock_gpus, flags, first_gpus):
    Path("hold").touch()
    job = launcher.start(*GRID, *flags, *PRODUCT, command="sweep", env=mock_gpus("3,2,1,0"))
    wait_for_starts(len(first_gpus))
    assert noted("CUDA_VISIBLE_DEVICES") == first_gpus
    Path("hold").unlink()
    assert launcher.finish(job).returncode == 0
    assert set(noted("CUDA_VISIBLE_DEVICES")) == set(first_gpus)
    assert max(noted("others")) < len(first_gpus)


@pytest.mark.parametrize(
    ("flags", "at_once", "threads"),
    [([], 2, "1"), (["--parallel", 1], 1, "2"), (["-n", 3], 1, "1")],
)
def test_runs_share_the_cores(launcher, flags, at_once, threads):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("needs two cores")
    Path("hold").touch()
    confined = ["taskset", "-c", ",".join(map(str, cores))]
    job = launcher.start(*GRID, *flags, *PRODUCT, command="sweep", through=confined)
    wait_for_starts(at_once)
    Path("hold").unlink()
    assert launcher.finish(job).returncode == 0
    assert max(noted("others")) < at_once
    assert set(noted("OMP_NUM_THREADS")) == {threads}


def start_and_hold_the_third(launcher):
    Path("hold-3-5").touch()
    job = launcher.start(*GRID, "--parallel", 1, *PRODUCT, command="sweep")
    wait_for_starts(3)
    return job


@pytest.mark.parametrize(
    ("stop", "exit_code"),
    [(signal.SIGKILL, -9), (signal.SIGTERM, 75), (signal.SIGUSR1, 75), (signal.SIGINT, 130)],
)
def test_a_stopped_sweep_leaves_no_process_and_goes_on(launcher, sweep, stop, exit_code):
    job = start_and_hold_the_third(launcher)
    job.send_signal(stop)
    assert launcher.finish(job).returncode == exit_code
    wait_for(lambda: not launcher.living())
    status = sweep(*GRID, "--status", *PRODUCT)
    assert (status.returncode, status.stdout.split()[-5:]) == (
        1,
        ["3", "unfinished", "not", "run", "incomplete"],
    )

    Path("hold-3-5").unlink()
    assert sweep(*GRID, *PRODUCT).returncode == 0
    assert results() == PRODUCTS
    assert start_counts() == {"a=2,b=5": 1, "a=2,b=7": 1, "a=3,b=5": 2, "a=3,b=7": 1}


def test_a_second_sweep_is_refused_and_a_config_edit_changes_nothing(launcher, sweep):
    Path("xlaunch.toml").write_text("training.seed = 5\nenv.NOTE = 'kept'")
    job = start_and_hold_the_third(launcher)
    rival = sweep(*GRID, *PRODUCT)
    assert rival.returncode == 2
    assert f"pid {job.pid} on" in rival.stderr
    Path("xlaunch.toml").write_text("training.seed = 6")
    Path("hold-3-5").unlink()
    assert launcher.finish(job).returncode == 0
    assert (noted("XLAUNCH_SEED"), noted("NOTE")) == (["5"] * 4, ["kept"] * 4)


def test_only_failed_and_new_runs_start_in_a_moved_and_grown_sweep(sweep):
    Path("fail-2-5").touch()
    sweep("--arg", "b=5,7", "--arg", "a=2", "--out", "old", *PRODUCT)
    Path("fail-2-5").unlink()
    shutil.move("old", "sweep")
    Path("xlaunch.toml").write_text("env.TOKEN = 'a secret'")
    result = sweep(*GRID, "-n", 2, "--sharding", "zero3", *PRODUCT)
    assert result.returncode == 0
    assert result.stderr.count("ran with another") == 1
    assert "a=2,b=7 ran with another env.TOKEN, hardware.processes" in result.stderr
    assert "a secret" not in Path("sweep/a=3,b=7/xlaunch.json").read_text()
    assert results() == PRODUCTS
    assert start_counts() == {"a=2,b=5": 2, "a=2,b=7": 1, "a=3,b=5": 1, "a=3,b=7": 1}


@pytest.mark.parametrize("changed", [[*PRODUCT, "--steps", 9], ["--precision", "bf16", *PRODUCT]])
def test_results_of_other_arguments_are_not_passed_off(sweep, changed):
    sweep(*GRID, *PRODUCT)
    refusal = sweep(*GRID, *changed)
    assert refusal.returncode == 2
    assert "--allow-changes" in refusal.stderr
    assert sweep(*GRID, "--status", *changed).stdout.count("changed") == 4
    assert sweep(*GRID, "--allow-changes", *changed).returncode == 0
    assert list(start_counts().values()) == [2] * 4
    assert sweep(*GRID, *changed).stderr.count("went on from files that were begun as") == 4


def test_a_run_that_leaves_politely_on_a_signal_has_not_finished(launcher):
    script = (
        "trap 'exit 0' USR1; echo '{\"loss\": 1}' >{out}/metrics.jsonl; touch up; sleep 999 & wait"
    )
    job = launcher.start("--arg", "a=1", *sh(script), command="sweep")
    wait_for_files("up")
    job.send_signal(signal.SIGUSR1)
    assert launcher.finish(job).returncode == 128 + signal.SIGUSR1
    assert results()[1] == ["unfinished", "incomplete"]


def test_a_mistyped_argument_can_simply_be_mended(sweep):
    assert (
        "ignored explicit argument"
        in sweep(*GRID, *PRODUCT, "--a={a}", "--b={b}", "--out={out}", "--help=x").stderr
    )
    assert sweep(*GRID, *PRODUCT).returncode == 0


def test_a_record_of_the_first_format_is_read_and_others_are_refused(sweep):
    folder = Path("sweep/a=1")
    folder.mkdir(parents=True)
    record = '{"begun_as":"","command":["false","--a","1","--out","{out}"],"conditions":{},'
    record += '"settings":{},"slurm_task":"","version":1}'
    (folder / "xlaunch.exit").write_text("0\n")
    (folder / "metrics.jsonl").write_text('{"loss": 4}\n')
    assert "no sweep has a record" in sweep("--arg", "a=1", "false").stderr
    for text, message in [(record[:30], "is damaged"), (record.replace(":1}", ":2}"), "newer")]:
        (folder / "xlaunch.json").write_text(text)
        assert message in sweep("--arg", "a=1", "false").stderr
    (folder / "xlaunch.json").write_text(record)
    assert sweep("--arg", "a=1", "false").returncode == 0
    assert results()[1] == ["4", "4"]


def test_runs_stay_on_this_host_of_an_allocation(launcher):
    Path("nodes").write_text("first.invalid\nsecond.invalid\n")
    env = {"PBS_NODEFILE": str(Path("nodes").resolve()), "XLAUNCH_SSH_COMMAND": "false"}
    assert launcher.run(*GRID, *PRODUCT, command="sweep", env=env).returncode == 0
    assert results() == PRODUCTS
