"""However a sweep ends, its runs save; and Ctrl-Z pauses them."""

import fcntl
import os
import signal
import sys
from pathlib import Path

import pytest
from jobs import PATIENCE, PROGRAMS, status_fields, wait_for, wait_for_files
from sweeps import results

SAVER = [sys.executable, PROGRAMS / "saver.py", "{a}", "{out}"]


@pytest.fixture
def start(launcher, mock_gpus):
    """Starts runs 1 and 2 side by side, as a shell would; run 3 waits."""

    def start(**options):
        options |= {"process_group": None if options.get("start_new_session") else 0}
        grid = ["--arg", "a=1,2,3", *SAVER]
        job = launcher.start(*grid, command="sweep", env=mock_gpus("0,1"), **options)
        wait_for_files("up-1", "up-2")
        return job

    return start


@pytest.fixture
def pipe():
    """The reader's end, and the options that send both streams into the other."""
    read_end, write_end = os.pipe()
    with open(read_end, "rb", buffering=0) as reader, open(write_end, "wb") as writer:
        yield reader, {"stdout": writer, "stderr": writer}


def fill(streams):
    writer = streams["stdout"]
    os.write(writer.fileno(), bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)))


def leave_once_both_run(reader):
    with reader:
        assert any(b"a=2 has started" in line for line in reader)


def saved():
    return sorted(path.name for path in Path().glob("saved-*"))


def is_stopped(pid):
    return status_fields(pid)[0] == "T"


@pytest.mark.parametrize(
    "stop", [signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU, signal.SIGABRT, signal.SIGRTMIN]
)
def test_runs_save_on_any_fatal_signal(launcher, start, stop):
    job = start()
    job.send_signal(stop)
    assert launcher.finish(job).returncode == 75
    assert saved() == ["saved-1", "saved-2"]
    assert results()[1] == ["unfinished", "unfinished", "not run", "incomplete"]


def test_runs_save_when_ctrl_c_ends_the_reader_too(start, pipe):
    reader, streams = pipe
    job = start(**streams)
    leave_once_both_run(reader)
    job.send_signal(signal.SIGINT)
    assert job.wait(PATIENCE) == 75
    assert saved() == ["saved-1", "saved-2"]


def test_runs_save_when_the_reader_leaves(start, pipe):
    reader, streams = pipe
    job = start(**streams)
    leave_once_both_run(reader)
    Path("end-1").touch()
    assert job.wait(PATIENCE) == 128 + signal.SIGPIPE
    assert "saved-2" in saved()
    assert results()[1][:2] == ["1", "unfinished"]


def test_only_a_second_ctrl_c_cuts_a_save_short(launcher, start):
    Path("slow").touch()
    job = start()
    job.terminate()
    wait_for_files("saving-1", "saving-2")
    job.send_signal(signal.SIGINT)
    assert any("Ctrl-C again kills them" in line for line in job.stderr)

    def has_ended_on_ctrl_c():  # a launcher takes two signals in quick succession for one
        job.send_signal(signal.SIGINT)
        return job.poll()

    assert wait_for(has_ended_on_ctrl_c) == 128 + signal.SIGTERM
    assert saved() == []


@pytest.mark.parametrize("record", ["a=1/xlaunch.exit", "a=3/xlaunch.exit"])
def test_runs_save_when_a_record_cannot_be_written(launcher, start, record):
    job = start()
    Path("sweep", record).unlink(missing_ok=True)
    Path("sweep", record).mkdir(parents=True)
    Path("end-1").touch()
    result = launcher.finish(job)
    assert result.returncode == 1
    assert f"cannot write sweep/{record}" in result.stderr
    assert saved() == ["saved-2"]


def test_blocked_output_holds_up_neither_the_runs_nor_a_stop(start, pipe):
    _, streams = pipe
    fill(streams)
    job = start(**streams)
    Path("end-1").touch()
    wait_for_files("up-3")
    job.terminate()
    assert job.wait(PATIENCE) == 75
    assert saved() == ["saved-2", "saved-3"]


def test_a_slow_reader_gets_the_matrix(start, pipe):
    reader, streams = pipe
    fill(streams)
    job = start(**streams)
    streams["stdout"].close()
    for run in "123":
        Path(f"end-{run}").touch()
    wait_for_files("sweep/results.csv")
    assert reader.read().split()[-4:] == [b"1.0000"] * 4
    assert job.wait(PATIENCE) == 0


def test_a_matrix_that_is_not_written_is_no_success(sweep, pipe):
    reader, streams = pipe
    reader.close()
    Path("end-1").touch()
    assert sweep("--arg", "a=1", *SAVER, stdout=streams["stdout"]).returncode == 141
    assert results()[1] == ["1", "1"]
    with open("/dev/full", "w") as full:
        result = sweep("--arg", "a=1", *SAVER, stdout=full)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


def pause(job, runs, number=signal.SIGTSTP):
    ranks = [int(Path(f"pid-{run}").read_text()) for run in runs]
    job.send_signal(number)
    wait_for(lambda: all(map(is_stopped, [job.pid, *ranks])))


@pytest.mark.parametrize(
    ("number", "is_daemon"),
    [(signal.SIGTSTP, False), (signal.SIGTTIN, False), (signal.SIGTSTP, True)],
)
def test_ctrl_z_pauses_the_runs_until_fg(launcher, start, number, is_daemon):
    job = start(start_new_session=is_daemon)
    pause(job, "12", number)
    for run in "123":
        Path(f"end-{run}").touch()
    job.send_signal(signal.SIGCONT)
    assert launcher.finish(job).returncode == 0


def test_the_runs_of_a_paused_sweep_save_when_the_shell_kills_it(launcher, start):
    job = start()
    pause(job, "12")
    job.terminate()
    job.send_signal(signal.SIGCONT)
    assert launcher.finish(job).returncode == 75
    assert saved() == ["saved-1", "saved-2"]


def test_a_paused_sweep_that_is_killed_leaves_no_process(launcher, start):
    job = start()
    pause(job, "12")
    job.kill()
    wait_for(lambda: not launcher.living())


def test_a_run_that_is_only_starting_pauses_too(launcher):
    job = launcher.start("--arg", "a=1", *SAVER, command="sweep", process_group=0)
    assert "has started" in job.stderr.readline()
    job.send_signal(signal.SIGTSTP)
    wait_for(lambda: is_stopped(job.pid))
    # Its launcher, or if that came far enough, its rank.
    wait_for(lambda: any(is_stopped(pid) for pid in launcher.living() if pid != job.pid))
    Path("end-1").touch()
    job.send_signal(signal.SIGCONT)
    assert launcher.finish(job).returncode == 0
