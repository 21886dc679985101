"""Hangs, preemption and stragglers, with real processes that drive their status pages."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import pytest
from jobs import PROGRAMS, status_fields, wait_for, wait_for_files

# Far beyond the tests' patience, so that a test which sits out the grace period fails.
LONG_GRACE = ("--grace-period", 9999)
QUICK_HANG = ("--hang-timeout", 0.5, *LONG_GRACE)

PREEMPTED = "xlaunch: the job was preempted, with its state saved at step 203.\n"


def ranks(*scripts):
    return ["-n", len(scripts), sys.executable, PROGRAMS / "stand_in.py", *scripts]


def pid_of(rank):
    return int(Path(f"pid{rank}").read_text())


def named(rank):
    return f"rank {rank} ({socket.gethostname()}, pid {pid_of(rank)})"


def test_frozen_rank_is_named_and_does_not_cost_the_grace_period(launcher):
    # Rank 0's wait is the one that times out, so the others are in place by then.
    last = "after('ready2'); enter(); stay()"
    frozen = "attach(); print('reading shard 7'); sys.stdout.flush(); freeze()"
    # It writes its files once, as a rank that is caught waiting for the disk is named too.
    early = "after_state(1, 'T'); enter(); ready()\nwhile True: enter(); time.sleep(0.01)"
    result = launcher.run(*QUICK_HANG, *ranks(last, frozen, early))
    assert result.returncode == 124
    assert (
        f"ranks 0, 2 wait in all_reduce #812 at step 203; {named(1)} has not arrived and is stopped"
        in result.stderr
    )
    assert "reading shard 7" in result.stderr
    assert launcher.living() == []


@pytest.mark.parametrize(
    ("script", "state", "words"),
    [
        ("attach(); ready(); stay()", "S", "has not arrived and is sleeping"),
        ("attach(); ready()\nwhile True: pass", "R", "has not arrived and is running"),
        ("ready(); stay()", "S", "has not yet started its runtime and is sleeping"),
    ],
)
def test_missing_rank_is_named_by_its_state(launcher, script, state, words):
    result = launcher.run(
        *QUICK_HANG, *ranks(f"after_state(1, '{state}'); enter(); stay()", script)
    )
    assert result.returncode == 124
    assert f"{named(1)} {words}" in result.stderr


def test_rank_frozen_while_it_waits_is_named_under_a_wrapper(launcher):
    script = "attach(812); Path('page').symlink_to(os.environ['XLAUNCH_STATUS_FILE']); freeze()"
    job = launcher.start(*QUICK_HANG, "sh", "-c", '"$@"; true', "sh", *ranks(script)[2:])
    wait_for_files("ready0")
    wait_for(lambda: status_fields(pid_of(0))[0] == "T")
    mark_waiting(True)
    result = launcher.finish(job)
    assert result.returncode == 124
    assert "is stopped inside barrier #812 at step 203" in result.stderr


def mark_waiting(waiting):
    """Writes for a rank that is stopped, and has linked its status page to `page`."""
    with open("page", "r+b", buffering=0) as page:
        os.pwrite(page.fileno(), b"barrier\0", 35)
        os.pwrite(page.fileno(), bytes([waiting]), 33)


def test_suspended_job_has_not_hung(launcher):
    script = "attach(); Path('page').symlink_to(os.environ['XLAUNCH_STATUS_FILE']); ready()"
    job = launcher.start(*QUICK_HANG, *ranks(script + "; after('go')"), process_group=0)
    wait_for_files("ready0")
    job.send_signal(signal.SIGTSTP)
    wait_for(lambda: status_fields(pid_of(0))[0] == status_fields(job.pid)[0] == "T")
    mark_waiting(True)
    time.sleep(2)
    mark_waiting(False)
    job.send_signal(signal.SIGCONT)
    Path("go").touch()
    result = launcher.finish(job)
    assert (result.returncode, result.stderr) == (0, "")


def test_hang_is_noticed_after_fg(launcher):
    script = "ready(); after('go'); enter(); stay()"
    job = launcher.start(*QUICK_HANG, *ranks(script), process_group=0)
    wait_for_files("ready0")
    job.send_signal(signal.SIGTSTP)
    wait_for(lambda: status_fields(pid_of(0))[0] == status_fields(job.pid)[0] == "T")
    job.send_signal(signal.SIGCONT)
    Path("go").touch()
    assert launcher.finish(job).returncode == 124


def test_long_wait_gets_one_warning_and_goes_on(launcher):
    scripts = ranks("after('ready1'); enter(); after('go')", "attach(812); ready(); after('go')")
    job = launcher.start("--hang-warning", 0.2, *scripts)
    assert "warning: after 0.2 s, rank 0 waits in all_reduce #812" in job.stderr.readline()
    time.sleep(1)
    Path("go").touch()
    assert "warning" not in job.stderr.read()
    assert job.wait() == 0


def test_hang_restarts_the_group(launcher):
    script = "if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0': enter(); stay()"
    result = launcher.run(*QUICK_HANG, "--max-restarts", 1, *ranks(script))
    assert result.returncode == 0
    assert "the job has hung" in result.stderr
    assert "restart 1 of 1." in result.stderr


@pytest.mark.parametrize("then", ["stay()", "lose_peer()"])
def test_rank_that_exits_0_early_is_the_cause(launcher, then):
    waiter = f"after_state(1, None); enter(); {then}"
    result = launcher.run(*LONG_GRACE, *ranks(waiter, "attach(); ready()"))
    assert result.returncode == 124
    assert result.stderr.startswith(
        f"xlaunch: {named(1)} exited with code 0 at step 203, "
        "while rank 0 waits in all_reduce #812 at step 203."
    )


def test_rank_that_finishes_first_is_fine(launcher):
    slow = "after_state(1, None); enter(); time.sleep(2)"
    result = launcher.run(*ranks(slow, "attach(812); ready()"))
    assert (result.returncode, result.stderr) == (0, "")


def test_failure_aborts_the_survivors(launcher):
    result = launcher.run(*LONG_GRACE, *ranks("train()", "after('ready0'); sys.exit(7)"))
    assert result.returncode == 7
    assert Path("aborted0").exists()


@pytest.mark.parametrize("target", ["launcher", "rank"])
@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_preemption_exits_75_and_does_not_restart(launcher, sent, target):
    slow = "train(None); after_state(0, None); time.sleep(0.3); os._exit(75)"
    job = launcher.start("--max-restarts", 2, *LONG_GRACE, *ranks("train()", slow))
    wait_for_files("ready0", "ready1")
    os.kill(job.pid if target == "launcher" else pid_of(0), sent)
    result = launcher.finish(job)
    assert result.returncode == 75
    assert result.stderr.endswith(PREEMPTED)
    assert "restart" not in result.stderr
    assert Path("signalled1").exists() == (target == "launcher")
    assert not list(Path().glob("aborted*"))


@pytest.mark.parametrize("target", ["launcher", "rank"])
@pytest.mark.parametrize(("then", "code"), [("os._exit(7)", 7), ("lose_peer()", 1)])
def test_failure_during_the_save_is_not_75(launcher, target, then, code):
    scripts = ranks("train()", f"train(None); after_state(0, None); {then}")
    job = launcher.start("--max-restarts", 2, *LONG_GRACE, *scripts)
    wait_for_files("ready0", "ready1")
    os.kill(job.pid if target == "launcher" else pid_of(0), signal.SIGTERM)
    result = launcher.finish(job)
    assert result.returncode == code
    assert f"{named(1)} exited with code {code}" in result.stderr
    assert "may not have finished" in result.stderr
    assert "restart" not in result.stderr


def test_save_that_outlasts_the_grace_period_is_not_75(launcher):
    job = launcher.start("--grace-period", 0.2, *ranks("train()", "train(None); stay()"))
    wait_for_files("ready0", "ready1")
    job.send_signal(signal.SIGUSR1)
    result = launcher.finish(job)
    assert result.returncode == 137
    assert "rank 1 did not stop" in result.stderr
    assert "state saved" not in result.stderr


def test_sigusr1_before_the_program_can_save_ends_the_job(launcher):
    job = launcher.start("--max-restarts", 1, "sh", "-c", "touch ready; exec sleep 999")
    wait_for_files("ready")
    job.send_signal(signal.SIGUSR1)
    result = launcher.finish(job)
    assert result.returncode == 128 + signal.SIGUSR1
    assert "restart" not in result.stderr


def test_program_may_use_sigusr1_for_itself(launcher):
    job = launcher.start("--grace-period", 0, *ranks("train(None); time.sleep(1); print('on')"))
    wait_for_files("ready0")
    job.send_signal(signal.SIGUSR1)
    result = launcher.finish(job)
    assert (result.returncode, result.stdout, result.stderr) == (0, "on\n", "")


def test_summary_names_the_slow_rank(launcher):
    start = "ready(); after('ready0', 'ready1'); "
    result = launcher.run(*ranks(start + "run_steps(16, 0.6)", start + "run_steps(16, 0.01)"))
    assert result.returncode == 0
    assert f"rank 1 ({socket.gethostname()}) was always the slow one" in result.stderr
