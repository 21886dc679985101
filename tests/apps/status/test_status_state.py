"""The state that `xlaunch status` finds in the folders of runs and sweeps."""

import fcntl
import json
import os
import signal
import time
from pathlib import Path

import pytest
from jobs import wait_for
from statuses import Watch, status_of, status_text, write_attempt, write_log
from sweeps import GRID, PRODUCT, wait_for_starts


def states(status):
    return [run["state"] + "+" * run["waiting"] for run in status["runs"]]


def test_without_a_record_only_the_lock_means_running(launcher):
    log = write_log("run", [{"step": 3, "loss": 1}])
    with log.open("a") as writer:
        fcntl.lockf(writer, fcntl.LOCK_EX)
        status = status_of(launcher, "run")
        assert (status["state"], status["step"], status["note"]) == ("running", 3, None)
        assert status["steps_per_second"] is status["total_steps"] is None
        assert status["last_line_time"] == pytest.approx(log.stat().st_mtime, abs=1e-3, rel=0)
    status = status_of(launcher, log)
    assert status["state"] == "stopped"
    assert "no record says how it ended" in status["note"]


def test_a_program_that_keeps_only_checkpoints(launcher):
    Path("run/checkpoints/step-000000040").mkdir(parents=True)
    with Path("run/checkpoints/.xlaunch-lock").open("w") as writer:
        fcntl.lockf(writer, fcntl.LOCK_EX, 1, 1 << 40)
        assert status_text(launcher, "run").startswith("run: running, step 40\n")
    assert status_text(launcher, "run").startswith("run: stopped, step 40\n")


def test_the_rate_is_that_of_the_recent_lines_of_this_attempt(launcher):
    now = time.time()
    before = [{"step": step, "_timestamp": now - 50 + step / 100} for step in range(1, 1001)]
    failed = {
        "state": "failed",
        "exit_code": 139,
        "failure": "rank 1 crashed\nin f()",
        "time": now - 40,
    }
    write_attempt("run", 1, start_time=now - 51, end=failed)
    facts = {"start_time": now - 21, "total_updates": 2000, "first_step": 900, "saved_step": 900}
    facts |= {"checkpoints": "s3://bucket/run", "hosts": [{"name": "n1", "devices": ["cpu"] * 2}]}
    write_attempt("run", 2, **facts, run_id="")
    write_log("run", before)
    status = status_of(launcher, "run")
    assert (status["state"], status["step"], status["steps_per_second"]) == ("running", 900, None)

    write_attempt("run", 2, **facts)
    after = [{"step": 900 + done, "_timestamp": now - 20 + done / 2} for done in range(1, 41)]
    write_log("run", before[:900] + after)
    status = status_of(launcher, "run")
    assert (status["steps_per_second"], status["seconds_left"]) == pytest.approx((2, 530))
    assert status["checkpoints"] == {"location": "s3://bucket/run", "steps": [900]}
    assert status["last_failure"] == {"report": failed["failure"], "time": now - 40}
    text = status_text(launcher, "run")
    assert text.startswith("run: running, step 940 of 2000, 2 steps/s, 8m 50s left\n")
    for part in ("n1 (2 x cpu)", "step 900 in s3://bucket/run", "restarts     1", "  in f()\n"):
        assert part in text


def test_between_two_attempts_it_runs_with_no_rate(launcher):
    write_log("run", [{"step": step, "_timestamp": step} for step in (1, 2)])
    end = {"state": "failed", "exit_code": 137, "failure": "killed", "time": 3, "restarts": True}
    rank = write_attempt("run", 1, total_updates=9)
    record = rank.with_name("launcher.json")
    record.write_text(json.dumps({"version": 1, "end": end}))
    os.utime(record, (rank.stat().st_mtime,) * 2)
    text = status_text(launcher, "run")
    assert text.startswith("run: running, step 2 of 9\n")
    assert "is restarting it" in text
    assert text.endswith("  killed\n")


@pytest.mark.parametrize(("seconds", "shown"), [(0.01, "100 steps/s"), (600, "600 s/step")])
def test_the_rate_forgets_a_slow_start(launcher, seconds, shown):
    times = [5000 * step for step in range(100)]
    times += [times[-1] + seconds * step for step in range(1, 10_000)]
    write_log("run", [{"step": step, "_timestamp": time} for step, time in enumerate(times)])
    write_attempt("run", 1)
    assert shown in status_text(launcher, "run")


def test_a_moved_run_lists_its_own_checkpoints_and_is_left_as_it_was(launcher):
    write_log("run", [{"step": 20}])
    record = write_attempt("run", 1, checkpoints="/absent/run/saves/", saved_step=25)
    os.utime(record, (1e9, 1e9))
    for name in ("step-000000010", "step-000000025", ".step-000000030", "other"):
        Path("run/saves", name).mkdir(parents=True)

    def changes():
        return {path: path.stat().st_ctime_ns for path in Path().rglob("*")}

    before = changes()
    status = status_of(launcher, "run")
    assert (status["state"], status["step"]) == ("failed", 25)
    assert status["checkpoints"] == {"location": "run/saves", "steps": [25, 10]}
    assert changes() == before


def test_an_earlier_runs_checkpoints_are_not_taken_for_those_elsewhere(launcher):
    write_attempt("run", 1, checkpoints=os.path.abspath("scratch/checkpoints"), saved_step=20)
    Path("run/checkpoints/step-000000900").mkdir(parents=True)
    Path("scratch/checkpoints/step-000000020").mkdir(parents=True)
    status = status_of(launcher, "run")
    assert (status["step"], status["checkpoints"]["steps"]) == (20, [20])


def test_a_silent_squeue_is_given_up(launcher):
    log = write_log("sweep/a=1", [{"step": 1}])
    record = {"version": 1, "command": [], "settings": {}, "conditions": {}, "begun_as": ""}
    log.with_name("xlaunch.json").write_text(json.dumps(record | {"slurm_task": "x_0"}))
    log.with_name("xlaunch.exit").touch()
    Path("squeue").write_text("#!/bin/sh\nexec sleep 9999\n")
    Path("squeue").chmod(0o755)
    status = status_of(launcher, "sweep", env={"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    assert "did not answer in time" in status["runs"][0]["note"]
    assert not launcher.living()


def test_a_read_only_folder(launcher):
    write_log("run", [{"step": 5}])
    write_attempt("run", 1)
    script = 'mount --bind -o ro run run && ! touch run/file 2>&- && exec "$@"'
    through = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if launcher.run("--help", command="status", through=through).returncode != 0:
        pytest.skip("needs a mount namespace")
    status = status_of(launcher, "run", through=through)
    assert (status["state"], status["step"]) == ("running", 5)


def test_a_sweep_through_its_life(launcher):
    Path("fail-2-5").touch()
    Path("hold-2-7").touch()
    command = ["--parallel", 1, *GRID, *PRODUCT]
    first = launcher.start(*command, command="sweep")
    wait_for_starts(2)
    status = status_of(launcher, "sweep")
    assert status["state"] == "running"
    assert states(status) == ["failed", "running", "stopped+", "stopped+"]
    assert [run["begun"] for run in status["runs"]] == [True, True, False, False]
    assert status["runs"][0]["exit_code"] == 7
    assert "the disk is on fire" in status["runs"][0]["last_failure"]["report"]
    assert status_of(launcher, "sweep/a=2,b=7/")["state"] == "running"

    first.kill()
    wait_for(lambda: not launcher.living())
    status = status_of(launcher, "sweep")
    assert (status["state"], states(status)) == ("failed", ["failed", *["stopped"] * 3])
    assert status_text(launcher, "sweep").startswith("4 runs: 1 failed, 2 not begun, 1 stopped\n")

    Path("fail-2-5").rename("hold-2-5")
    second = launcher.start(*command, command="sweep")
    wait_for_starts(3)
    assert states(status_of(launcher, "sweep")) == ["running", *["stopped+"] * 3]
    second.send_signal(signal.SIGTERM)
    launcher.finish(second)
    status = status_of(launcher, "sweep")
    assert (status["state"], status["runs"][0]["exit_code"]) == ("stopped", 75)

    Path("hold-2-5").unlink()
    launcher.start(*command, command="sweep")
    wait_for_starts(5)
    watch = Watch(launcher, "sweep")
    watch.until(lambda status: status["state"] == "running")
    Path("hold-2-7").unlink()
    status = watch.last()
    assert (status["state"], status["step"], states(status)) == ("finished", 12, ["finished"] * 4)
    heading, *rows = (line.split() for line in status_text(launcher, "sweep").splitlines()[2:])
    assert heading[-1] == "product"
    assert [(row[0], row[-2]) for row in rows] == [
        (f"a={a},b={b}", str(a * b)) for a in (2, 3) for b in (5, 7)
    ]

    # As an earlier release left it.
    Path("sweep/.xlaunch-grid.json").unlink()
    assert states(status_of(launcher, "sweep")) == ["finished"] * 4


def test_one_damaged_record_does_not_hide_the_other_runs(launcher):
    for name in ("[a,b]", "-c"):
        write_log(name, [{"step": 2}])
        record = write_attempt(name, 1, end={"state": "finished"})
    record.write_text("{")
    good, bad = status_of(launcher, "[a,b]", "--", "-c")["runs"]
    assert (good["state"], bad["state"]) == ("finished", "stopped")
    assert "damaged" in bad["note"]
    assert launcher.run("./-c", command="status").returncode == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "name the folder"),
        ("run absent", "absent does not exist"),
        ("piped", "piped holds no run"),
        ("s3://bucket/run", "s3://bucket/run"),
        ("/dev/null", "is not a folder"),
        ("run --wacth", 'did you mean "--watch"'),
        ("--plot run run", "must end in .svg"),
        ("run --metric los", 'did you mean "loss"'),
    ],
)
def test_refusals(launcher, words, message):
    write_log("run", [{"loss": 1}])
    Path("piped").mkdir()
    os.mkfifo("piped/metrics.jsonl")
    result = launcher.run(*words.split(), command="status")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("words", "word"), [("stat", "status"), ("status run --pl", "--plot")])
def test_shells_complete_it(launcher, words, word):
    (line,) = launcher.run(*words.split(), command="--complete").stdout.splitlines()
    assert line.startswith(word + "\t")
