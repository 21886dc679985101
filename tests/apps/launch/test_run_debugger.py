"""--debug-rank, with a real gdb."""

import os
import shutil
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest
from jobs import free_port, read_until, stand_ins, wait_for, wait_for_files

RANK_1 = ["-n", "2", "--debug-rank", "1"]
PROMPT = "(gdb) "


@pytest.fixture
def debuggee(xlaunch, gdb):
    return str(xlaunch.parent / "debuggee")


@pytest.fixture
def start(launcher, gdb):
    """Starts a job whose gdb reads a pipe, and writes those commands to it."""

    def start_job(commands, *arguments, **options):
        job = launcher.start(*arguments, stdin=subprocess.PIPE, **options)
        job.stdin.write(commands)
        job.stdin.flush()
        return job

    return start_job


def words_in(name):
    return Path(name).read_text().split("\0")[:-1]


def ask(shell, line, answer=PROMPT):
    shell.type(line)
    shell.expect(answer)


def open_gdb(shell, *command):
    """Returns the terminal's modes for a job, which the shell's own line editor changes."""
    ask(shell, "set +o emacs; echo $((6 * 7))", "42")
    ask(shell, "echo $((7 * 7))", "49")
    modes = termios.tcgetattr(shell.keyboard)
    shell.run([*RANK_1, *command])
    shell.expect(PROMPT)
    assert termios.tcgetattr(shell.keyboard) != modes
    return modes


def exit_code(shell):
    shell.type("echo $? > code.new; mv code.new code")
    wait_for_files("code")
    return int(Path("code").read_text())


def wait_for_end(launcher, shell):
    wait_for(lambda: launcher.living() == [shell.process.pid])


@pytest.mark.parametrize(
    ("action", "commands", "code"),
    [
        ("finish", "run\n", 0),
        ("finish", "run\nquit 9\n", 0),
        ("fail", "run\nquit 0\n", 3),
        ("crash", "run\ncontinue\nquit 0\n", 139),
        ("abort", "run\n", 134),
        ("finish", "quit\n", 1),
        ("finish", "break act\nrun\nquit 0\n", 1),
        ("finish", "break act\nrun\nkill\n", 1),
        ("finish", "run\nbreak act\nrun\n", 1),
    ],
)
def test_exit_code_is_the_programs(launcher, start, debuggee, action, commands, code):
    other = "wait" if code else "finish"
    result = launcher.finish(start(commands, *RANK_1, "--max-restarts", 2, debuggee, action, other))
    assert result.returncode == code, result.stdout + result.stderr
    assert ("gdb ended before the program had finished" in result.stderr) == (code == 1)
    assert "restart 1" not in result.stderr
    assert not launcher.living()


def test_crash_stops_at_its_line(launcher, start, debuggee):
    result = launcher.finish(start("run\nbacktrace\n", *RANK_1, debuggee, "crash", "wait"))
    source = (Path(__file__).parents[2] / "unit" / "debuggee.cpp").read_text().splitlines()
    (line,) = (n for n, text in enumerate(source, 1) if "*nowhere = 1" in text)
    assert f"debuggee.cpp:{line}\n" in result.stdout
    assert "was killed by SIGSEGV; 1 other rank was stopped" in result.stderr
    assert result.returncode == 139


def test_arguments_and_variables_are_those_of_any_rank(launcher, start, debuggee):
    words = [
        "",
        "a b",
        "$HOME",
        "*",
        "'\"\\",
        "`touch x`",
        ">x",
        "a\nb",
        "~",
        "é\t#",
        "--args",
        "%s",
    ]
    Path("a b=c").symlink_to(debuggee)
    Path(os.environ["HOME"], ".gdbinit").write_text("set startup-with-shell off\n")
    job = start("run\n", *RANK_1, "./a b=c", *words, env={"SHELL": "/bin/false", "LINES": "7"})
    assert launcher.finish(job).returncode == 0
    assert words_in("given1") == words
    plain, debugged = (set(words_in(f"environment{rank}")) for rank in (0, 1))
    differing = {entry.partition("=")[0] for entry in plain ^ debugged}
    own = {"RANK", "LOCAL_RANK", "ROLE_RANK", "XLAUNCH_STATUS_FILE", "TORCHELASTIC_ERROR_FILE"}
    assert differing - {"PWD", "SHLVL", "_"} == own  # those three are the shell's


def test_keyboard_edits_lines_and_interrupts_the_rank(launcher, shell, debuggee):
    modes = open_gdb(shell, debuggee, "wait", "wait")
    ask(shell, "rint 6 * 7\x01p", "= 42")  # Ctrl-A
    shell.type("run")
    wait_for_files("ready0", "ready1")
    os.write(shell.keyboard, b"\x03")
    shell.expect("received signal SIGINT")
    shell.expect(PROMPT)
    ask(shell, "backtrace", "wait_for_go")
    Path("go").touch()
    ask(shell, "continue", "exited normally")
    shell.type("quit")
    wait_for_end(launcher, shell)
    assert exit_code(shell) == 0
    assert termios.tcgetattr(shell.keyboard) == modes


def test_suspended_gdb_leaves_the_terminal_to_the_shell(launcher, shell, debuggee):
    open_gdb(shell, debuggee, "finish", "finish")
    ask(shell, "break act\nrun", "Breakpoint 1,")
    shell.expect(PROMPT)
    wait_for(lambda: not termios.tcgetattr(shell.keyboard)[3] & termios.ICANON)
    modes = termios.tcgetattr(shell.keyboard)
    os.write(shell.keyboard, b"\x1a")
    shell.expect("Stopped")
    ask(shell, "bg", "Stopped")
    shell.check_that_it_has_the_keyboard()
    shell.type("fg")
    wait_for(lambda: termios.tcgetattr(shell.keyboard) == modes)
    ask(shell, "continue", "exited normally")
    shell.type("quit")
    wait_for_end(launcher, shell)
    assert exit_code(shell) == 0


@pytest.mark.parametrize(
    ("target", "sent", "code"),
    [
        ("xlaunch", signal.SIGTERM, 143),
        ("xl-supervisor", signal.SIGKILL, 137),
        ("gdb", signal.SIGKILL, 1),
    ],
)
def test_kill_leaves_no_orphan_and_the_terminal_as_it_was(
    launcher, shell, debuggee, target, sent, code
):
    modes = open_gdb(shell, debuggee, "finish", "wait")
    ask(shell, "break act\nrun", "Breakpoint 1,")
    shell.expect(PROMPT)
    (pid,) = (p for p in launcher.living() if Path(f"/proc/{p}/comm").read_text() == target + "\n")
    os.kill(pid, sent)
    wait_for_end(launcher, shell)
    assert exit_code(shell) == code
    assert termios.tcgetattr(shell.keyboard) == modes


def test_background_job_is_refused(shell, debuggee):
    shell.run([*RANK_1, debuggee, "finish", "finish"], " &")
    shell.expect("run the job in the foreground")


def test_save_signal_reaches_the_program_and_spares_gdb(launcher, start):
    job = start("handle SIGUSR1 nostop\nrun\n", "--debug-rank", 1, *stand_ins("train()", "train()"))
    wait_for_files("ready0", "ready1")
    job.send_signal(signal.SIGUSR1)
    assert launcher.finish(job).returncode == 75


def test_others_wait_past_the_timeouts_and_are_heard(launcher, start):
    Path("xlaunch.toml").write_text("[recovery]\nhang_warning = 0.1\nhang_timeout = 0.2\n")
    waiter = "enter(); print('waiting', flush=True); after('ready1')"
    job = start("", "--debug-rank", 1, *stand_ins(waiter, "enter(); ready()"))
    read_until(job.stdout, "waiting\n")
    time.sleep(1)
    result = launcher.finish(job, "run\n")
    assert result.returncode == 0
    assert result.stderr.count("\n") == 1


def test_failure_of_another_rank_leaves_gdb_open(launcher, start, debuggee):
    job = start("break act\nrun\n", *RANK_1, "--grace-period", 0, debuggee, "finish", "wait-fail")
    read_until(job.stdout, "Breakpoint 1,")
    Path("go").touch()
    read_until(job.stderr, "has failed with code 3; the job ends when you quit gdb.")
    result = launcher.finish(job, "print 6 * 7\n")
    assert "= 42" in result.stdout
    assert result.returncode == 3
    assert not launcher.living()


def test_a_rank_that_lost_the_debugged_one_is_not_blamed(launcher, start):
    ranks = stand_ins("after('go'); lose_peer()", "ready(); raise SystemExit(5)")
    job = start("run\n", "--debug-rank", 1, *ranks)
    read_until(job.stdout, "exited with code 05")
    Path("go").touch()
    read_until(job.stderr, "has lost a peer; the job ends when you quit gdb.")
    assert launcher.finish(job, "").returncode == 5


def node(number, port):
    return ["--nnodes", 2, "--node-rank", number, "--master-addr=127.0.0.1", "--master-port", port]


def test_failure_on_another_node_leaves_gdb_open(launcher, start, debuggee):
    port = free_port()
    rest = ["-n", 1, "--debug-rank", 1, "--grace-period", 0, debuggee, "finish", "wait-fail"]
    first = launcher.start(*node(0, port), *rest)
    second = start("break act\nrun\n", *node(1, port), *rest)
    read_until(second.stdout, "Breakpoint 1,")
    Path("go").touch()
    read_until(second.stderr, "failed on another node; the job ends when you quit gdb.")
    result = launcher.finish(second, "print 6 * 7\n")
    assert "= 42" in result.stdout
    assert (result.returncode, launcher.finish(first).returncode) == (3, 3)


def test_every_node_needs_the_flag(launcher, start, debuggee):
    port = free_port()
    launcher.start(*node(0, port), "-n", 1, "true")
    result = launcher.finish(start("", *node(1, port), "-n", 1, "--debug-rank", 1, debuggee))
    assert result.returncode == 2
    assert '--debug-rank is "1" there and "" on node 0' in result.stderr


def test_ranks_of_several_nodes_are_counted_when_they_meet(launcher, start, debuggee):
    def run(rank):
        port = free_port()
        rest = ["--debug-rank", rank, debuggee, "finish", "finish"]
        jobs = [start("run\n", *node(n, port), "-n", 1 + 2 * n, *rest) for n in (1, 0)]
        return [launcher.finish(job) for job in jobs]

    results = run(3)
    assert [result.returncode for result in results] == [0, 0]
    assert "exited normally" in results[0].stdout
    for result in run(4):
        assert result.returncode == 2
        assert "the job has 4 rank(s)" in result.stderr


def test_python_program_runs_in_its_interpreter(launcher, start):
    Path("train.py").write_text("import os; print('rank', os.environ['RANK']); exit(5)")
    flags = ["-n", 1, "--debug-rank", 0, "--log-dir", "logs"]
    result = launcher.finish(
        start("run\n", *flags, "train.py", env={"PYTHON_EXEC": sys.executable})
    )
    assert "rank 0\n" in result.stdout
    assert "logs are for the other ranks" in result.stderr
    assert result.returncode == 5


def test_dry_run_shows_gdb_and_the_timeouts(launcher):
    plain, debugged = launcher.plan(*RANK_1, "--hang-timeout", 5, "prog", "a b")
    assert plain["argv"] == ["prog", "a b"]
    assert debugged["argv"] == ["gdb", "--quiet", "--args", "prog", "a b"]
    for name in ("HANG", "JOIN", "STORE"):
        assert float(plain["env"][f"XLAUNCH_{name}_TIMEOUT"]) == 365 * 24 * 3600


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -n 2 --debug-rank 2 true", "the job has 2 rank(s)"),
        ("run --debug-rank=-1 true", "it takes one rank"),
        ("run --debug-rank 0,1 true", "it takes one rank"),
        ("run --debug-rank 4294967296 true", "it takes one rank"),
        ("run --debug-rank 0 true", "needs a terminal, or gdb's commands"),
        ("run --debug-rank 0 ./train.sh", "needs a compiled program"),
        ("run --debug-rank 0 --nnodes 1:2 --dry-run true", "an elastic job"),
        ("run --debug-rank 0 --hosts a,b --dry-run true", "a job through ssh"),
        ("slurm --debug-rank 0 --dry-run true", "`xlaunch slurm` does not give"),
        ("ray --debug-rank 0 --dry-run true", "`xlaunch ray` does not give"),
        ("sweep --debug-rank 0 --dry-run true", "`xlaunch sweep` does not give"),
        ("doctor --debug-rank 0", "`xlaunch doctor` does not give"),
    ],
)
def test_refusals(launcher, gdb, line, message):
    Path("train.sh").write_text("#!/bin/sh\n")
    Path("train.sh").chmod(0o755)
    command, *arguments = line.split()
    result = launcher.run(*arguments, command=command)
    assert result.returncode == 2
    assert result.stderr.startswith("xlaunch: --debug-rank ")
    assert message in result.stderr


def test_missing_gdb_is_named(launcher):
    result = launcher.run("--debug-rank", 0, shutil.which("true"), env={"PATH": "/nowhere"})
    assert result.returncode == 2
    assert "needs gdb, which is not on PATH" in result.stderr
