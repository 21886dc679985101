"""Whatever happened to a run, TensorBoard shows the lines of its metrics.jsonl, and no others."""

import json
import shutil
import socket
import time
from pathlib import Path

import pytest
from event_files import logged_curves, stored_curves, tensorboard, untimed
from jobs import wait_for
from results import metrics


@pytest.fixture
def log(launcher, program):
    def run(steps, *actions, code=0):
        result = launcher.run(program("logger"), "out", "saved", steps, 0, *actions)
        assert result.returncode == code, result.stderr

    return run


def steps_of(tag):
    return [line["step"] for line in metrics("out") if tag in line]


def wait_until_shown(curves):
    def is_right():
        time.sleep(0.2)
        return untimed(curves() or {}) == untimed(logged_curves("out"))

    wait_for(is_right)


def test_a_resumed_run_is_stored_as_one_curve(log):
    log(20, "4=rare", "8=save", "12=rare", "15=kill", code=137)
    log(11)
    assert (steps_of("loss"), steps_of("rare")) == (list(range(1, 12)), [4])
    assert untimed(stored_curves("out")) == untimed(logged_curves("out"))


def test_the_only_copy_of_earlier_steps_is_kept(log):
    log(20, "8=save", "15=kill", code=137)
    first = untimed(logged_curves("out"))["loss"]
    Path("out/metrics.jsonl").unlink()
    log(11)
    assert steps_of("loss") == [8, 9, 10, 11]
    assert untimed(stored_curves("out", purge=True)) == {"loss": first[:11]}


@pytest.mark.full
def test_a_running_tensorboard_and_a_new_one_lose_the_stale_tail(log):
    log(20, "4=rare", "8=save", "12=rare", "15=kill", code=137)
    assert steps_of("rare") == [4, 12]
    with tensorboard("out", "rust") as rust, tensorboard("out", "python") as python:

        def check(steps, rare):
            assert (steps_of("loss"), steps_of("rare")) == (list(range(1, steps + 1)), rare)
            assert untimed(stored_curves("out")) == untimed(logged_curves("out"))
            wait_until_shown(rust)
            wait_until_shown(python)

        check(14, [4, 12])
        log(8)  # a resume that adds no step
        check(8, [4])
        with tensorboard("out", "rust") as new:
            wait_until_shown(new)
        log(11, "10=rare")
        check(11, [4, 10])
        shutil.rmtree("saved")
        log(5, "2=rare")  # a new run in the old folder
        check(5, [2])


def test_kept_steps_keep_their_times_and_only_our_own_files_are_emptied(log):
    started = time.time()
    log(6, "2=time", "3=odd", "6=save")
    lines = Path("out/metrics.jsonl").read_text().splitlines()
    assert [line.count('"_timestamp"') for line in lines] == [1] * 6
    times = [json.loads(line)["_timestamp"] for line in lines]
    assert times.pop(1) == 1234.5
    assert started - 1 < times[0] <= times[-1] < time.time()

    [ours] = Path("out").glob("events.out.tfevents.*")
    assert ours.name.split(".", 4)[4].startswith(socket.gethostname())
    # As an earlier version named it, on a host whose clock is ahead.
    ours = ours.rename(f"out/events.out.tfevents.{int(started) + 9999}.xlaunch.77")
    # PyTorch's on the host "xlaunch", and tensorboardX's on "a.b.xlaunch".
    foreign = [Path(f"out/events.out.tfevents.1.{end}") for end in ("xlaunch.77.0", "a.b.xlaunch")]
    for file in foreign:
        file.write_bytes(b"not ours")
    log(7)
    assert ours.read_bytes() == b""
    assert max(Path("out").glob("events.*")) != ours
    for file in foreign:
        assert file.read_bytes() == b"not ours"
        file.unlink()
    stored, logged = stored_curves("out"), logged_curves("out")
    assert stored.keys() == logged.keys()
    assert stored["loss"][:5] == logged["loss"][:5]
    assert str(stored["nan"][0][2]) == "nan"
