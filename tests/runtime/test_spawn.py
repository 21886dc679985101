"""A program that starts its own ranks, where the launcher is installed and where it is not."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import Launcher, python, sh, wait_for, wait_for_files
from results import metrics

NO_LAUNCHER = "the launcher is neither beside this program nor on PATH"
TEXT = Path(__file__).parent / "fixtures" / "text.txt"
# Each rank leaves a process in a session of its own, and says when it is there.
WITH_A_DAEMON = "setsid sh -c 'touch daemon$RANK; exec sleep 9999' </dev/null >/dev/null 2>&1 & "
BOTH_DAEMONS = "until [ -e daemon0 -a -e daemon1 ]; do sleep 0.01; done; "


class Spawning(Launcher):
    def __init__(self, folder, is_installed):
        super().__init__(None)
        self.folder = folder
        self.is_installed = is_installed

    def start(self, name, *arguments, env=None, **options):
        path = self.folder / name
        self.program = path if self.is_installed else Path(shutil.copy(path, "my program.py"))
        self.program = self.program.resolve()
        first, *others = arguments or ["unused"]
        env = {"PATH": "/usr/bin:/bin"} | (env or {})
        return super().start(*others, command=str(first), env=env, **options)


@pytest.fixture(params=[True, False], ids=["installed", "not_installed"])
def spawning(request, xlaunch):
    spawning = Spawning(xlaunch.parent, request.param)
    yield spawning
    spawning.close()


def test_it_trains_as_under_the_launcher(spawning, train):
    result = spawning.run("tutorial_spawned")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Test loss") == 2
    assert result.stdout == train(2, "tutorial_prepared").stdout
    assert (NO_LAUNCHER in result.stderr) != spawning.is_installed


def test_arguments_and_input_arrive_as_they_were(spawning):
    words = ["", "-n", "a b", "$HOME", "--", "é\n", ""]
    show = "import json, os, sys; e = os.environ; "
    show += "json.dump([e['WORLD_SIZE'], sys.stdin.read(), *sys.argv[1:]], open(e['RANK'], 'w'))"
    process = spawning.start("spawner", 3, *python(show), *words, stdin=subprocess.PIPE)
    assert spawning.finish(process, "typed").returncode == 0
    seen = [json.loads(Path(rank).read_text()) for rank in "012"]
    assert seen == [["3", typed, *words] for typed in ("typed", "", "")]


def test_a_failure_is_named_and_ends_the_others(spawning):
    script = WITH_A_DAEMON + BOTH_DAEMONS + "[ $RANK = 1 ] && exit 7; sleep 9999"
    result = spawning.run("spawner", 2, *sh(script))
    assert result.returncode == 7
    assert "rank 1 (" in result.stderr
    assert "exited with code 7" in result.stderr
    assert spawning.living() == []


def test_a_killed_rank_gives_the_code_and_not_the_one_that_lost_it(spawning, program):
    result = spawning.run("spawner", 2, program("runtime_scenarios"), "die")
    assert result.returncode == 128 + signal.SIGKILL
    assert "was killed by SIGKILL" in result.stderr


@pytest.mark.parametrize("victim", ["nobody", "caller", "group", "supervisor"])
def test_nothing_outlives_the_job(spawning, victim):
    script = WITH_A_DAEMON + (BOTH_DAEMONS if victim == "nobody" else "trap '' TERM; sleep 9999")
    env = {"XLAUNCH_GRACE_PERIOD": "0.2"}
    process = spawning.start("spawner", 2, *sh(script), env=env, start_new_session=True)
    wait_for_files("daemon0", "daemon1")
    if victim == "group":
        os.killpg(process.pid, 9)
    elif victim != "nobody":
        os.kill(process.pid if victim == "caller" else spawning.supervisor_of(process), 9)
    code = {"nobody": 0, "caller": -9, "group": -9, "supervisor": 128 + 9}[victim]
    assert spawning.finish(process).returncode == code
    wait_for(lambda: not spawning.living())


def test_nothing_outlives_a_caller_whose_output_is_closed(spawning):
    script = WITH_A_DAEMON + "trap '' TERM; sleep 9999"
    process = spawning.start("spawner", 2, *sh(script), env={"XLAUNCH_GRACE_PERIOD": "0.2"})
    wait_for_files("daemon0", "daemon1")
    with process:  # as subprocess.run does at its time-out
        process.stderr.close()
        process.kill()
    wait_for(lambda: not spawning.living())


def test_a_setting_that_needs_the_launcher_is_named(spawning):
    env = {"XLAUNCH_MAX_RESTARTS": "1", "XLAUNCH_GRACE_PERIOD": "1", "XLAUNCH_SEED": "1"}
    errors = spawning.run("spawner", 1, "true", env=env).stderr
    unused = [line.split()[1] for line in errors.splitlines() if "is not used" in line]
    assert unused == ([] if spawning.is_installed else ["XLAUNCH_MAX_RESTARTS"])


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_saves(spawning, program, send, number):
    gpt = [program("train_gpt"), "--data", TEXT, "--layers", 1, "--width", 4, "--context", 8]
    gpt += ["--out", "out", "--steps", 10**9, "--save-every", 0]
    env = {"XLAUNCH_GRACE_PERIOD": "9999"}
    process = spawning.start("spawner", 2, *gpt, env=env, start_new_session=True)
    wait_for(lambda: Path("out/metrics.jsonl").exists() and Path("out/metrics.jsonl").read_text())
    send(process.pid, number)
    result = spawning.finish(process)
    assert result.returncode == 75, result.stderr
    (saved,) = Path("out/checkpoints").glob("step-*")
    assert int(saved.name.split("-")[1]) == metrics("out")[-1]["step"]


def test_a_stopped_job_is_no_success(spawning):
    script = "trap 'exit 0' TERM; touch ready$RANK; while :; do sleep 0.01; done"
    process = spawning.start("spawner", 2, *sh(script))
    wait_for_files("ready0", "ready1")
    process.terminate()
    assert spawning.finish(process).returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("count", [0, 1025])
def test_a_bad_count_is_refused(spawning, count):
    result = spawning.run("spawner", count, "true")
    assert result.returncode == 2
    assert "xlaunch::spawn" in result.stderr
    assert "from 1 to 1024" in result.stderr


def test_the_launcher_on_path_restarts_the_ranks(xlaunch):
    spawning = Spawning(xlaunch.parent, is_installed=False)
    env = {"PATH": f"{xlaunch.parent}:/usr/bin:/bin", "XLAUNCH_MAX_RESTARTS": "1"}
    result = spawning.run("spawner", 2, *sh("[ $TORCHELASTIC_RESTART_COUNT = 1 ]"), env=env)
    assert result.returncode == 0
    assert "restart 1 of 1" in result.stderr


def test_under_a_launcher_it_starts_nothing(train):
    result = train(3, "spawner", 2, *sh("echo $RANK/$WORLD_SIZE"))
    assert sorted(result.stdout.split()) == ["0/3", "1/3", "2/3"]
    assert result.stderr.count("spawn(2) starts nothing") == 1


def test_a_call_after_the_runtime_is_refused(program):
    command = [program("runtime_scenarios"), "spawn_late"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "before the runtime is created" in result.stderr
