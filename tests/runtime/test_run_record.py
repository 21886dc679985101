"""The record of a run says how it was started, and what has become of it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import PATIENCE, sh, wait_for, wait_for_files
from run_records import attempts, kill_all, run_ids
from statuses import status_of

RESUMING = ["open:out", "checkpoints:out/checkpoints", "resume"]


@pytest.fixture
def scripted(program):
    return str(program("scripted_run"))


@pytest.fixture
def alone(launcher, scripted):
    """Starts the program with no launcher."""

    def start(first, *script, **options):
        through = ["sh", "-c", 'shift; exec "$0" "$@"', scripted]
        return launcher.start(*script, command=first, through=through, **options)

    return start


def summary(launcher, folder="out"):
    found = status_of(launcher, folder)
    return found["state"], found["restarts"]


def last_failure(launcher):
    return json.dumps(status_of(launcher, "out")["last_failure"])


def test_a_run_is_watched_killed_and_resumed(launcher, scripted, xlaunch):
    script = [*RESUMING, "train:3", "save", "train:5", "wait:go", "train:9", "save"]
    flags = ["-n", "2", "--seed", "7", "--hang-timeout", "777"]
    first = launcher.start(*flags, scripted, *script, env={"PBS_JOBID": "12.server"})
    wait_for_files("at_go", "out/attempts/1/launcher.json")
    assert summary(launcher) == ("running", 0)
    (rank,), (own,) = attempts("rank0"), attempts("launcher")
    assert rank["command"] == [scripted, *script]
    assert own["command"] == [str(xlaunch), "run", *flags, scripted, *script]
    assert (rank["working_folder"], rank["scheduler_job"]) == (os.getcwd(), "12.server")
    assert rank["hosts"] == [{"name": os.uname().nodename, "devices": ["cpu", "cpu"]}]
    assert (rank["settings"]["training.seed"], own["settings"]["hardware.processes"]) == ("7", "2")
    assert (rank["total_updates"], rank["saved_step"]) == (9, 3)
    assert rank["checkpoints"] == os.path.abspath("out/checkpoints")
    version = subprocess.check_output([xlaunch, "--version"], text=True).split()[1]
    assert rank["versions"]["xlaunch"] == own["versions"]["launcher"] == version
    assert rank["versions"]["libtorch"].startswith("2.")

    kill_all(launcher)
    assert summary(launcher) == ("failed", 0)
    assert "vanished" in last_failure(launcher)
    launcher.finish(first)

    Path("go").touch()
    assert launcher.run("-n", 1, scripted, *script).returncode == 0
    assert summary(launcher) == ("finished", 1)
    second = attempts("rank0")[1]
    assert (second["run_id"], second["first_step"], second["saved_step"]) == (rank["run_id"], 3, 9)


def test_a_run_is_over_as_soon_as_its_launcher_is_killed(launcher, scripted):
    job = launcher.start("-n", 2, scripted, "open:out", "train:2", "wait:go")
    wait_for_files("at_go", "out/attempts/1/launcher.json")
    job.kill()
    assert summary(launcher) == ("failed", 0)


def test_restarts_are_recorded_also_if_they_never_open_the_log(launcher, scripted):
    script = ["1@wait:second", "1@throw:too early", "open:out", "train:2", "0@kill:1", "barrier"]
    job = launcher.start("-n", 2, "--max-restarts", 2, scripted, *script)
    wait_for_files("at_second")
    assert summary(launcher) == ("running", 0)
    Path("second").touch()
    assert launcher.finish(job).returncode == 0
    ends = [attempt["end"] for attempt in attempts("launcher")]
    assert [(end["state"], end["exit_code"]) for end in ends] == [
        ("failed", 137),
        ("failed", 1),
        ("finished", 0),
    ]
    assert "rank 1" in ends[0]["failure"]
    assert "SIGKILL" in ends[0]["failure"]
    first, second, third = run_ids()
    assert (second, third) == (None, first)
    assert summary(launcher) == ("finished", 2)
    assert "too early" in last_failure(launcher)


def test_a_hang_is_recorded_with_its_report(launcher, scripted):
    script = ["open:out", "train:1", "freeze:1", "barrier"]
    # On a busy machine the ranks may start too far apart, which is a hang too.
    while not Path("out").exists():
        result = launcher.run("-n", 2, "--hang-timeout", 4, scripted, *script)
    assert result.returncode == 124
    end = attempts("launcher")[0]["end"]
    assert (end["state"], end["exit_code"], end.get("restarts")) == ("failed", 124, None)
    assert "rank 1" in end["failure"]
    assert all(line.strip() in result.stderr for line in end["failure"].splitlines())


def test_the_launcher_knows_the_true_end(launcher, scripted):
    wrapper = sh(f"{scripted} open:early train:1 && {scripted} open:out train:1 && exit 3")
    assert launcher.run("-n", 1, *wrapper).returncode == 3
    assert attempts("rank0")[0]["end"]["state"] == "finished"
    assert (summary(launcher), summary(launcher, "early")) == (("failed", 0), ("finished", 0))


@pytest.mark.parametrize(
    ("has_launcher", "number", "saves", "code"),
    [
        (True, signal.SIGINT, False, 130),
        (True, signal.SIGTERM, True, 75),
        (False, signal.SIGINT, False, -signal.SIGINT),
        (False, signal.SIGUSR1, True, 75),
    ],
)
def test_a_signal_stops_a_run(launcher, scripted, alone, has_launcher, number, saves, code):
    script = [*(RESUMING if saves else ["open:out"]), "train:2", "wait:go", "save"]
    job = launcher.start("-n", 1, scripted, *script) if has_launcher else alone(*script)
    wait_for_files("at_go")
    assert summary(launcher) == ("running", 0)
    if saves:
        os.kill(int(wait_for(Path("at_go").read_text)), number)
        Path("go").touch()
    else:
        job.send_signal(number)
    assert launcher.finish(job).returncode == code
    assert summary(launcher) == ("stopped", 0)


def test_a_program_with_no_launcher_records_its_failure(launcher, alone):
    assert launcher.finish(alone("open:out", "throw:no data")).returncode == 1
    assert attempts("launcher") == [None]
    assert summary(launcher) == ("failed", 0)
    assert "no data" in last_failure(launcher)


@pytest.mark.full
def test_torchrun_s_restarts_are_one_run(launcher, scripted):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    torchrun += ["--local-addr=127.0.0.1", "--nproc-per-node=1", "--max-restarts=1"]
    script = ["open:out", "train:2", "0@kill:0"]
    subprocess.run([*torchrun, scripted, *script], check=True, timeout=PATIENCE)
    assert summary(launcher) == ("finished", 1)
    assert "vanished" in last_failure(launcher)


def test_which_attempts_are_one_run(launcher, alone):
    def run_id(*script, folder="out"):
        launcher.finish(alone(*script))
        return run_ids(folder)[-1]

    failing = [*RESUMING, "train:2", "throw:x"]
    first = run_id(*failing)
    assert run_id(*failing) == first
    assert summary(launcher) == ("failed", 1)
    # Another command starts afresh. Its checkpoint has the id, even if no line came before it.
    second = run_id(*RESUMING, "save", "train:2")
    assert second != first
    assert summary(launcher) == ("finished", 0)
    late = ["checkpoints:out/checkpoints", "resume", "open:elsewhere", "train:4"]
    assert run_id(*late, folder="elsewhere") == second
    # A line before the resume begins a run, which the checkpoint's then replaces.
    assert run_id("open:out", "train:0", *RESUMING[1:], "train:3") == second
    assert run_ids()[-2] not in (first, second, None)
    assert summary(launcher) == ("finished", 1)
    shutil.rmtree("out/checkpoints")
    assert run_id("open:out", "train:1", "open:out", "train:2") not in run_ids()[:-1]
    assert summary(launcher) == ("finished", 0)


def test_the_id_comes_once_the_old_lines_are_gone(launcher, alone):
    launcher.finish(alone("open:out", "train:5"))
    job = alone("open:out", "wait:go", "train:0", "wait:end")
    wait_for_files("at_go")
    assert run_ids()[1] is None
    assert status_of(launcher, "out")["state"] == "running"
    Path("go").touch()
    assert wait_for(lambda: run_ids()[1]) != run_ids()[0]
    assert Path("out/metrics.jsonl").read_text() == ""
    job.kill()


def test_a_refused_second_copy_leaves_the_run_alone(launcher, scripted):
    script = [*RESUMING, "train:2", "wait:go"]
    first = launcher.start("-n", 1, scripted, *script)
    wait_for_files("at_go")
    second = launcher.start("-n", 1, "--max-restarts", 1, scripted, "1@throw:early", *script)
    wait_for_files("out/attempts/2/rank0.json")
    assert summary(launcher) == ("running", 0)
    assert "stop that job" in launcher.finish(second).stderr
    Path("go").touch()
    assert launcher.finish(first).returncode == 0
    assert summary(launcher) == ("finished", 0)


def test_a_frozen_rank_that_wakes_spoils_nothing(launcher, alone):
    frozen = alone("open:out", "train:1", "wait:go", "train:2", "throw:late")
    wait_for_files("at_go")
    frozen.send_signal(signal.SIGSTOP)
    assert summary(launcher) == ("running", 0)
    assert launcher.finish(alone("open:out", "train:3")).returncode == 0
    Path("go").touch()
    frozen.send_signal(signal.SIGCONT)
    assert launcher.finish(frozen).returncode == 1
    assert summary(launcher) == ("finished", 0)


def test_no_secret_is_recorded(launcher, scripted):
    secrets = [f"hush{number}hush{number}" for number in range(6)]
    Path("xlaunch.toml").write_text(
        f'[env]\nHUB_TOKEN = "{secrets[0]}"\nPLAIN = "{secrets[1]}"\n'
        f'[slurm]\nsetup = "export WANDB_API_KEY={secrets[2]}"\n'
    )
    repeated = " ".join(secrets[:1] + secrets[2:])
    script = ["--api-key", secrets[3], f"--data=https://me:{secrets[4]}@example.com/x", b"\xff"]
    script += ["--max-tokens", "123456789", "open:out", f"throw:denied {repeated}"]
    arguments = map(os.fsdecode, script)
    result = launcher.run("-n", 1, scripted, *arguments, env={"DB_PASSWORD": secrets[5]})
    assert repeated in result.stderr
    for writer in ("rank0", "launcher"):
        (attempt,) = attempts(writer)
        assert "denied *** " in attempt["end"]["failure"]
        assert "123456789" in attempt["command"]
        # Rank 0 cannot know that a word is one of the launcher's secrets.
        unknown = secrets[2] if writer == "rank0" else "none"
        assert "hush" not in json.dumps(attempt).replace(unknown, "")


def test_a_record_that_cannot_be_written_warns_once(launcher, scripted):
    Path("out").mkdir()
    Path("out/attempts").touch()
    result = launcher.run("-n", 1, scripted, *RESUMING, "train:2", "save", "train:4", "save")
    assert (result.returncode, result.stderr.count("may be wrong")) == (0, 1)
    assert len(Path("out/metrics.jsonl").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 2}', "newer xlaunch"),
        ('{"version": 1, "hosts": 3}', "damaged"),
        ("{", "damaged"),
    ],
)
def test_an_unreadable_record_is_named(launcher, text, words):
    Path("out/attempts/1").mkdir(parents=True)
    Path("out/attempts/1/rank0.json").write_text(text)
    Path("out/metrics.jsonl").write_text('{"step": 1}\n')
    result = launcher.run("out", command="status")
    assert (result.returncode, words in result.stderr) == (2, True)
    assert "out/attempts/1" in result.stderr
