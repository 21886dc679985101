"""A reader who has stopped reading holds up no report and no save."""

import select
import signal
import subprocess
import time
from pathlib import Path

import pytest
from jobs import PATIENCE, read_until, sh, stand_ins, wait_for, wait_for_files, wait_for_state

LONG_GRACE = ("--grace-period", 9999)


def wait_until_blocked(stream):
    """Rank 0 sleeps only in a write."""
    wait_for_files("ready0")
    assert select.select([stream], [], [], PATIENCE)[0]
    pid = int(Path("pid0").read_text())
    written = Path(f"/proc/{pid}/io")
    wait_for(lambda: int(written.read_text().split()[3]) > 256 << 10)
    wait_for_state("S", pid)


def peak_kib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def test_failure_is_reported_while_nobody_reads_the_output(launcher):
    job = launcher.start(*LONG_GRACE, *stand_ins("flood(1)", "after('go'); sys.exit('no data')"))
    wait_until_blocked(job.stdout)
    Path("go").touch()
    read_until(job.stderr, "no data")
    read_until(job.stderr, "exited with code 1")
    assert launcher.ranks() == []


def test_rank_that_is_blocked_on_its_way_out_is_reported(launcher):
    script = "put(failure_time=time.time_ns()); os.write(1, b'x\\n' * 999_999); os._exit(7)"
    job = launcher.start(*stand_ins(script))
    read_until(job.stderr, "exited with code 7")
    assert job.stdout.read() == "x\n" * 999_999
    assert job.wait(PATIENCE) == 7


@pytest.mark.parametrize(
    ("stream", "sent"),
    [("stdout", signal.SIGTERM), ("stdout", signal.SIGUSR1), ("stderr", signal.SIGTERM)],
)
def test_blocked_rank_saves_and_the_launcher_exits(launcher, stream, sent):
    script = "flood(1)" if stream == "stdout" else "flood(2)"
    job = launcher.start(*LONG_GRACE, *stand_ins(script))
    wait_until_blocked(getattr(job, stream))
    job.send_signal(sent)
    assert job.wait(PATIENCE) == 75
    if stream == "stdout":
        errors = job.stderr.read()
        assert "with its state saved" in errors
        assert errors.count("standard output is not being read, so some of it is dropped") == 1


def test_a_signal_that_is_no_request_to_save_costs_no_output(launcher):
    script = "linger(); os.write(1, b'x\\n' * 6_000_000)"
    job = launcher.start("--grace-period", 0.2, *stand_ins(script))
    wait_for_files("ready0")
    job.send_signal(signal.SIGUSR1)
    wait_for_files("SIGUSR1")
    time.sleep(0.3)
    Path("go").touch()
    time.sleep(1.5)  # time to drop what the reader does not take
    assert len(job.stdout.read()) == 12_000_000
    assert job.wait(PATIENCE) == 0


def test_a_slow_reader_gets_all_of_a_preempted_job(launcher):
    job = launcher.start(*LONG_GRACE, *stand_ins("train(None); print('y' * 999_999); sys.exit(75)"))
    wait_for_files("ready0")
    job.send_signal(signal.SIGUSR1)
    received = 0
    while piece := job.stdout.read(65_536):
        received += len(piece)
        time.sleep(0.25)
    assert (received, job.wait(PATIENCE)) == (1_000_000, 75)


def test_blocked_errors_do_not_hold_up_the_output(launcher):
    job = launcher.start(*stand_ins("flood(2)", "after('go'); print('on')"))
    wait_until_blocked(job.stderr)
    Path("go").touch()
    read_until(job.stdout, "on\n")


def test_memory_stays_bounded_while_unread_ranks_stop(launcher):
    script = "trap 'head -c 300000000 /dev/zero; touch saved' TERM; touch ready; "
    job = launcher.start(
        *LONG_GRACE, *sh(script + "while :; do sleep 0.05; done"), stderr=subprocess.STDOUT
    )
    wait_for_files("ready")
    job.terminate()
    wait_for_files("saved")
    assert peak_kib(launcher.supervisor_of(job)) < 50_000
