"""`xlaunch status --watch`, on a pipe and on a terminal."""

import os
import pty
import re
import select
import signal
import termios
from pathlib import Path

from jobs import PATIENCE, read_until
from statuses import Watch, write_attempt, write_log


def losses(value, count):
    return [{"step": step, "loss": value} for step in range(1, count + 1)]


def append(log, text):
    with log.open("a") as file:
        file.write(text)


def bytes_read(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


def test_it_follows_a_log_that_grows_is_cut_back_and_is_replaced(launcher):
    watch = Watch(launcher, "run", "--plot", "plot.svg")
    read_until(watch.process.stderr, "run does not exist; waiting for a run there\n")
    log = write_log("new", losses(1, 50_000))
    write_attempt("new", 1)
    Path("new").rename("run")
    log = "run" / log.relative_to("new")

    def summary_at(step):
        status = watch.until(lambda status: status["step"] == step)
        assert (status["state"], status["damaged_lines"]) == ("running", 0)
        return [status["metrics"]["loss"][key] for key in ("count", "min", "max")]

    assert summary_at(50_000) == [50_000, 1, 1]
    before = bytes_read(watch.process)
    append(log, '{"step":50001,"loss":7}\n{"step":50002,"lo')
    assert summary_at(50_001) == [50_001, 1, 7]
    append(log, 'ss":8}\n')
    assert summary_at(50_002) == [50_002, 1, 8]
    assert bytes_read(watch.process) - before < log.stat().st_size

    os.truncate(log, write_log("other", losses(1, 10)).stat().st_size)
    assert summary_at(10) == [10, 1, 1]
    # Between two looks, it was cut back and has grown past its old end.
    with log.open("r+b") as file:
        file.write(write_log("other", losses(2, 20)).read_bytes())
    assert summary_at(20) == [20, 2, 2]
    write_log("other", losses(3, 1) + losses(2, 30)[1:]).replace(log)
    assert summary_at(30) == [30, 2, 3]

    append(log, '{"step":31,"accuracy":1}\n')
    write_attempt("run", 1, end={"state": "finished"})
    status = watch.last()
    assert (status["state"], status["step"]) == ("finished", 31)
    assert "accuracy" in Path("plot.svg").read_text()


def test_a_pipe_gets_plain_lines(launcher):
    log = write_log("run", losses(0.5, 1))
    write_attempt("run", 1, total_updates=2)
    watch = launcher.start("--watch", "run", command="status")
    assert watch.stdout.readline() == "run: running, step 1 of 2; loss 0.5\n"
    append(log, '{"step":2,"loss":0.25}\n')
    assert watch.stdout.readline() == "run: running, step 2 of 2; loss 0.25\n"
    write_attempt("run", 1, end={"state": "failed", "exit_code": 3, "failure": "it broke"})
    result = launcher.finish(watch)
    assert result.returncode == 0
    assert result.stdout.startswith("run: failed with exit code 3")
    assert result.stdout.endswith("  it broke\n")


def test_it_ends_with_its_reader(launcher):
    write_attempt("run", 1)
    watch = launcher.start("--watch", "run", command="status")
    watch.stdout.readline()
    watch.stdout.close()
    assert watch.wait(PATIENCE) == -signal.SIGPIPE


def test_an_old_log_of_an_unknown_writer_ends_it(launcher):
    os.utime(write_log("run", losses(1, 3)), (1e9, 1e9))
    assert Watch(launcher, "run").last()["state"] == "stopped"


def test_a_terminal_is_redrawn_within_its_size_and_left_as_it_was(launcher):
    log = write_log("run", [{"step": 1} | {f"metric {index}": 1 for index in range(300)}])
    write_attempt("run", 1)
    keyboard, device = pty.openpty()
    termios.tcsetwinsize(device, (12, 40))
    modes = termios.tcgetattr(device)
    watch = launcher.start(
        "--watch",
        "run",
        command="status",
        env={"TERM": "xterm"},
        preexec_fn=lambda: os.login_tty(device),
    )
    seen = b""

    def frame_with(text):
        nonlocal seen
        while not (found := re.search(rb"\x1b\[H(" + text + rb".*?)\x1b\[J", seen, re.DOTALL)):
            assert select.select([keyboard], [], [], PATIENCE)[0], seen
            seen += os.read(keyboard, 4096)
        return found[1].decode().split("\x1b[K\r\n")[:-1]

    frame_with(b"run: running, step 1")
    append(log, '{"step":2}\n')
    rows = frame_with(b"run: running, step 2")
    assert (len(rows), max(map(len, rows))) == (11, 39)
    assert rows[-1] == "... and 295 more lines"
    os.write(keyboard, b"\x03")
    assert watch.wait(PATIENCE) == -signal.SIGINT
    assert termios.tcgetattr(keyboard) == modes
    assert set(re.findall(rb"\x1b..", seen)) == {b"\x1b[H", b"\x1b[K", b"\x1b[J"}
    os.close(keyboard)
    os.close(device)
