"""The ranks get to save however the launcher ends, and under any wrapper."""

import os
import pty
import signal
import sys
import time
from pathlib import Path

import pytest
from jobs import (
    PATIENCE,
    PROGRAMS,
    break_polling,
    python,
    read_until,
    sh,
    stand_ins,
    until_exists,
    wait_for,
    wait_for_files,
)

LONG_GRACE = ("--grace-period", 9999)
PREEMPTED = "xlaunch: the job was preempted, with its state saved at step 203.\n"
SAVER = sh(
    "trap 'echo saving; touch saved; exit 75' TERM; touch ready; while :; do sleep 0.05; done"
)

HARMLESS = "CHLD CONT URG WINCH USR1 USR2 TSTP TTIN TTOU STOP KILL TERM INT"
FATAL = {*range(1, 32), signal.SIGRTMIN, signal.SIGRTMAX}
FATAL -= {signal.Signals["SIG" + name] for name in HARMLESS.split()}


@pytest.mark.parametrize("target", ["launcher", "supervisor"])
def test_every_fatal_signal_lets_the_ranks_save(launcher, target):
    jobs = {}
    for number in FATAL:
        Path(str(number)).mkdir()
        jobs[number] = launcher.start(*LONG_GRACE, *SAVER, cwd=str(number))
    for number, job in jobs.items():
        wait_for_files(f"{number}/ready")
        os.kill(job.pid if target == "launcher" else launcher.supervisor_of(job), number)
    codes = {number: launcher.finish(job).returncode for number, job in jobs.items()}
    assert codes == dict.fromkeys(FATAL, 75) | {signal.SIGPIPE: 141}
    assert all(Path(f"{number}/saved").exists() for number in FATAL)


def test_closed_terminal_lets_the_ranks_save(launcher):
    keyboard, device = pty.openpty()
    job = launcher.start(*LONG_GRACE, *SAVER, preexec_fn=lambda: os.login_tty(device))
    wait_for_files("ready")
    os.close(device)
    os.close(keyboard)
    assert job.wait(PATIENCE) == 75


def test_ctrl_c_after_the_pipe_has_closed_is_the_first_one(launcher):
    script = f"trap 'touch asked; {until_exists('go')} exit 75' TERM; "
    job = launcher.start(*LONG_GRACE, *sh(script + "while :; do echo; sleep 0.05; done"))
    job.stdout.readline()
    job.stdout.close()
    wait_for_files("asked")
    job.send_signal(signal.SIGINT)
    read_until(job.stderr, "SIGINT: stopping")
    Path("go").touch()
    assert job.wait(PATIENCE) == 75


def test_ctrl_c_after_sigterm_is_the_first_one(launcher):
    job = launcher.start(*LONG_GRACE, *stand_ins("linger(); os._exit(75)"))
    wait_for_files("ready0")
    job.terminate()
    wait_for_files("SIGTERM")
    time.sleep(0.1)
    job.send_signal(signal.SIGINT)
    read_until(job.stderr, "Ctrl-C again kills them")
    Path("go").touch()
    assert job.wait(PATIENCE) == 75


def test_sigusr1_while_a_failed_attempt_stops_forestalls_the_restart(launcher):
    ranks = stand_ins("linger()", "after('ready0'); sys.exit(7)")
    job = launcher.start("--max-restarts", 1, *LONG_GRACE, *ranks)
    wait_for_files("SIGTERM")
    job.send_signal(signal.SIGUSR1)
    wait_for_files("SIGUSR1")
    Path("go").touch()
    result = launcher.finish(job)
    assert result.returncode == 75
    assert "exited with code 7" in result.stderr
    assert result.stderr.endswith("they are not started again.\n")


def test_error_of_the_launcher_lets_the_ranks_save(launcher):
    job = launcher.start("--max-restarts", 1, *LONG_GRACE, *stand_ins("flood(1)", "train()"))
    wait_for_files("ready0", "ready1")
    break_polling(launcher.supervisor_of(job))
    result = launcher.finish(job)
    assert result.returncode == 1
    assert "cannot wait for the workers" in result.stderr
    assert Path("saved0").exists()
    assert Path("signalled1").exists()


def test_log_over_the_file_size_limit_does_not_stop_the_job(launcher):
    limited = ["sh", "-c", 'ulimit -f 32; exec "$@"', "-"]
    script = f"head -c 99999 /dev/zero; {until_exists('go')}"
    job = launcher.start("--log-dir", "logs", "-r", 1, *sh(script), through=limited)
    read_until(job.stderr, "the job goes on without that log")
    Path("go").touch()
    assert job.wait(PATIENCE) == 0


def bash(script):
    return ["bash", "-c", script, "--"]


WRAPPERS = {
    "bash": bash('"$@"; exit'),
    "hides the code": bash('"$@"; true'),
    "pipeline": bash('"$@" | tee log$RANK'),
    "nested": bash('"$@"; exit') * 2,
    "leaves on a trap": bash('trap exit TERM USR1; "$@" & wait'),
    "own session": bash('setsid "$@"; exit'),
    "timeout": bash('timeout 9999 "$@"; exit'),
    "python": python("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"),
}
# It is still saving when the launcher has seen the wrapper go.
SLOW_SAVE = """
train(None)
until(lambda: not Path(f"/proc/{os.environ['WRAPPER']}").exists())
time.sleep(0.1)
print("saving", flush=True)
Path(f"saved{RANK}").write_text(str(not page[FIELDS["abort"][0]]))
os._exit(int(os.environ.get("CODE", 75)))"""


def start_wrapped(launcher, wrapper, restarts=1, **options):
    noted = [*sh('WRAPPER=$$ exec "$@"'), "-"]
    program = [sys.executable, PROGRAMS / "stand_in.py", SLOW_SAVE]
    flags = ["-n", 2, "--max-restarts", restarts, *LONG_GRACE]
    job = launcher.start(*flags, *noted, *WRAPPERS[wrapper], *program, **options)
    wait_for_files("ready0", "ready1")
    return job


@pytest.mark.parametrize("sent", [signal.SIGUSR1, signal.SIGTERM])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_program_saves_under_a_wrapper(launcher, wrapper, sent):
    job = start_wrapped(launcher, wrapper)
    job.send_signal(sent)
    result = launcher.finish(job)
    assert (result.returncode, result.stdout) == (75, "saving\n" * 2)
    assert result.stderr.endswith(PREEMPTED)
    assert Path("saved0").read_text() == Path("saved1").read_text() == "True"
    assert launcher.living() == []


def test_program_saves_when_a_scheduler_signals_only_the_wrappers(launcher):
    job = start_wrapped(launcher, "bash")
    for rank in (0, 1):
        os.kill(os.getpgid(int(Path(f"pid{rank}").read_text())), signal.SIGTERM)
    result = launcher.finish(job)
    assert (result.returncode, result.stderr) == (75, PREEMPTED)


@pytest.mark.parametrize(("code", "expected"), [(7, 7), (0, 128 + signal.SIGUSR1)])
def test_program_that_does_not_save_under_a_wrapper_is_not_said_to(launcher, code, expected):
    job = start_wrapped(launcher, "bash", restarts=0, env={"CODE": str(code)})
    job.send_signal(signal.SIGUSR1)
    result = launcher.finish(job)
    assert result.returncode == expected
    assert "saved" not in result.stderr


def test_program_without_the_runtime_saves_under_a_wrapper(launcher):
    script = f"trap '{until_exists('go')} exit 75' USR1; echo $PPID; while :; do sleep 0.05; done"
    job = launcher.start(*LONG_GRACE, *WRAPPERS["bash"], *sh(script))
    wrapper = int(job.stdout.readline())
    job.send_signal(signal.SIGUSR1)
    wait_for(lambda: not Path(f"/proc/{wrapper}").exists())
    Path("go").touch()
    assert launcher.finish(job).returncode == 75


def test_ctrl_c_is_not_followed_by_sigterm_for_a_program_that_heeds_it(launcher):
    script = "trap 'sleep 1; exit 75' INT; touch ready; while :; do sleep 0.05; done"
    dies_at_once = "import os, signal, sys; signal.signal(2, signal.SIG_DFL); "
    dies_at_once += "os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:])"
    job = launcher.start(*LONG_GRACE, *python(dies_at_once), *sh(script))
    wait_for_files("ready")
    job.send_signal(signal.SIGINT)
    assert launcher.finish(job).returncode == 75


def test_ctrl_c_runs_a_wrappers_trap_and_the_rest_of_it(launcher):
    wrapper = bash('trap "touch trapped" INT; "$@"; code=$?; touch copied; exit $code')
    job = launcher.start(*LONG_GRACE, *wrapper, sys.executable, PROGRAMS / "stand_in.py", "train()")
    wait_for_files("ready0")
    job.send_signal(signal.SIGINT)
    assert launcher.finish(job).returncode == 75
    assert Path("trapped").exists()
    assert Path("copied").exists()
