"""What the progress bar leaves on a terminal, and in a file."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios
from pathlib import Path

import pytest
from jobs import PATIENCE, sh, wait_for
from matrix import sampled

RATE = r"[\d.e+]+/s"
LOSS = r"loss -?[\d.e-]+"


class Terminal:
    """It knows a carriage return, a new line and an erasure, and fails on any other control."""

    def __init__(self, command, columns):
        self.ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        self.columns, self.received = columns, b""
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=theirs, stderr=theirs
        )
        os.close(theirs)

    def read(self):
        assert select.select([self.ours], [], [], PATIENCE)[0], self.received
        with contextlib.suppress(OSError):  # its end
            self.received += os.read(self.ours, 65536)
            return True

    def screen(self):
        rows, column = [""], 0
        for token in re.findall(r"\x1b\[K|.", self.received.decode(), re.DOTALL):
            if token == "\r":
                column = 0
            elif token == "\n":
                rows.append("")
            elif token == "\x1b[K":
                rows[-1] = rows[-1][:column]
            else:
                assert token.isprintable(), self.received
                if column == self.columns:
                    rows.append("")
                    column = 0
                rows[-1] = rows[-1][:column].ljust(column) + token + rows[-1][column + 1 :]
                column += 1
        return rows

    def go_on_after(self, text):
        while not any(text in row for row in self.screen()):
            assert self.read(), self.received
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def finish(self, code=0):
        while self.read():
            pass
        assert self.process.wait(PATIENCE) == code, self.received
        *rows, last = self.screen()
        assert last == "", "the shell's prompt would not start a line"
        return rows


@pytest.fixture
def terminal(xlaunch, program):
    opened = []

    def start(ranks, *arguments, flags=(), columns=200, through=()):
        """With 0 ranks, there is no launcher."""
        launch = [xlaunch, "run", "--device", "cpu", "-n", ranks, *flags] if ranks else through
        opened.append(Terminal([*launch, program("logger"), "out", "saved", *arguments], columns))
        return opened[-1]

    yield start
    for terminal in opened:
        with terminal.process:
            terminal.process.kill()
        os.close(terminal.ours)


def assert_rows(rows, *patterns):
    assert len(rows) == len(patterns), rows
    assert all(map(re.fullmatch, patterns, rows)), rows


@sampled(ranks=[0, 1], action=["print", "cout", "cerr"])
def test_a_print_takes_the_place_of_the_bar_which_ends_once(terminal, ranks, action):
    text = "printed" if action == "print" else f"to {action}"
    job = terminal(ranks, 9, 9, "3=wait", f"3={action}", "4=wait", "9=rare")
    job.go_on_after("] step ")
    job.go_on_after(text)
    assert_rows(job.finish(), text, rf"\[#{{16}}\] step 9/9  {RATE}  {LOSS}  rare 9")


def test_so_it_does_through_a_pipe(terminal):
    job = terminal(0, 9, 9, "3=wait", "3=print", "3=wait", through=[*sh('"$@" | cat'), "sh"])
    job.go_on_after("] step ")
    job.go_on_after("printed")
    assert_rows(job.finish(), "printed", r".* step 9/9 .*")


def test_output_to_a_file_is_not_held_back_until_the_end(terminal):
    job = terminal(0, 9, 9, "1=cout", "3=wait", through=[*sh('exec "$@" >output'), "sh"])
    wait_for(lambda: job.read() and "] step " in job.screen()[-1])
    assert Path("output").read_text() == "to cout\n"


def test_an_evaluation_after_the_last_update_comes_below_the_bar(terminal):
    rows = terminal(0, 4, 4, "4=flush", "4=cout", "4=rare").finish()
    assert_rows(rows, rf"\[#{{16}}\] step 4/4  {RATE}  {LOSS}", "to cout", "step 4/4  rare 4")


@pytest.mark.parametrize("ranks", [pytest.param(0, marks=pytest.mark.full), 2])
def test_a_run_of_unknown_length_ends_on_its_last_step(terminal, ranks):
    rows = terminal(ranks, 7, 0, "7=flush", "7=rare").finish()
    assert_rows(rows, rf"step 7  {RATE}  {LOSS}  rare 7")


@sampled(ranks=[0, 1], words=["5=throw", "5=term", "5=term plain"])
def test_a_run_that_is_cut_short_leaves_one_bar_with_no_time_left(terminal, ranks, words):
    code, step = (1, 4) if "throw" in words else (75, 5)
    rows = terminal(ranks, 8, 8, *words.split()).finish(code)
    # The launcher's report indents the lines that it quotes.
    bars = [row for row in rows if re.match(r"(\S.*)?step \d+/8", row)]
    assert_rows(bars, rf"\[#{{{2 * step}}}\.+\] step {step}/8  {RATE}  {LOSS}")
    assert any(row.startswith("xlaunch: ") for row in rows)
    assert "" not in rows


def test_names_stay_text_and_what_does_not_fit_is_left_out_whole(terminal):
    rows = terminal(0, 1, 1, "1=odd").finish()
    assert_rows(rows, rf".* step 1/1  {LOSS}  \?\]0;a\?\?\?\ufffd é 7  nan -?nan")
    rows = terminal(0, 1, 1, "1=odd", columns=50).finish()
    assert_rows(rows, rf".* step 1/1  {LOSS}(  nan nan)?")


def test_a_bar_with_a_prefix_keeps_to_its_line(terminal):
    prefix = "x" * 30
    job = terminal(1, 9, 9, "9=odd", flags=["--log-line-prefix-template", prefix], columns=70)
    assert_rows(job.finish(), rf"{prefix}\[#{{16}}\] step 9/9.*")


def test_a_file_gets_the_last_step_and_no_controls(train):
    said = train(1, "logger", "out", "saved", 7, 0, "7=odd").stderr
    assert_rows(said.splitlines(), f"step 1  {LOSS}", rf"step 7  {RATE}  {LOSS}  \?\]0;a.*nan")
    assert said.replace("\n", "").isprintable()
