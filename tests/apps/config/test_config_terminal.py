"""`xlaunch config` on a real pseudo-terminal."""

import os
import pty
import select
import signal
import subprocess
import termios
import tomllib
from pathlib import Path

import pytest

FILE = Path("xlaunch.toml")
UP, DOWN, LEFT, ENTER, BACKSPACE = "\x1b[A", "\x1b[B", "\x1b[D", "\r", "\x7f"
DOWN_IN_APPLICATION_MODE = "\x1bOB"
CTRL_C, CTRL_D, CTRL_U = "\x03", "\x04", "\x15"


class Terminal:
    def __init__(self, command, kind):
        self.keyboard, self.device = pty.openpty()
        self.mode_at_start = termios.tcgetattr(self.device)
        self.unread = b""
        self.process = subprocess.Popen(
            command,
            env=os.environ | {"TERM": kind, "CUDA_VISIBLE_DEVICES": ""},
            preexec_fn=lambda: os.login_tty(self.device),
        )

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.keyboard], [], [], 60)[0], f"no {text!r} in {self.unread}"
            self.unread += os.read(self.keyboard, 4096)
        self.unread = self.unread.split(text.encode(), 1)[1]

    def answer(self, prompt, keys):
        self.expect(prompt)
        os.write(self.keyboard, keys.encode())

    def finish(self):
        status = self.process.wait(timeout=60)
        assert termios.tcgetattr(self.device) == self.mode_at_start
        return status


@pytest.fixture
def terminal(xlaunch, request):
    terminal = Terminal([xlaunch, "config"], getattr(request, "param", "xterm"))
    yield terminal
    terminal.process.kill()
    terminal.process.wait()
    os.close(terminal.keyboard)
    os.close(terminal.device)


@pytest.fixture
def old_file():
    FILE.write_text("# mine\n")


def test_menus_follow_the_arrow_keys(terminal):
    terminal.answer("> cpu", DOWN)
    terminal.answer("> cuda", UP + ENTER)
    terminal.answer("Processes on each node [auto]", "0" + ENTER)
    terminal.answer("from 1 to 1024", "3é" + BACKSPACE + LEFT + ENTER)
    terminal.answer("Nodes", "77" + CTRL_U + ENTER)
    terminal.answer("> fp32", DOWN_IN_APPLICATION_MODE + ENTER)
    terminal.answer("> ddp", UP + UP + ENTER)
    terminal.answer("Micro-batches", "4" + ENTER)
    terminal.expect("Wrote xlaunch.toml")
    assert terminal.finish() == 0
    settings = tomllib.loads(FILE.read_text())
    assert settings["hardware"] == {"device": "cpu", "processes": 3}
    assert settings["cluster"] == {"nodes": 1}
    assert settings["training"] == {
        "precision": "bf16",
        "sharding": "zero3",
        "accumulation_steps": 4,
    }


@pytest.mark.parametrize("keys_before", ["", ENTER + "2"], ids=["menu", "typing"])
@pytest.mark.parametrize(("key", "status"), [(CTRL_C, 130), (CTRL_D, 2)], ids=["^C", "^D"])
def test_leaving_keeps_the_old_file(old_file, terminal, keys_before, key, status):
    terminal.answer("> cpu", keys_before + key)
    terminal.expect("nothing was written")
    assert terminal.finish() == status
    assert (FILE.read_text(), os.listdir()) == ("# mine\n", [FILE.name])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_restores_the_terminal(old_file, terminal, number):
    terminal.expect("> cpu")
    terminal.process.send_signal(number)
    assert terminal.finish() == -number
    assert FILE.read_text() == "# mine\n"


@pytest.mark.parametrize("terminal", ["dumb"], indirect=True)
def test_a_dumb_terminal_gets_plain_questions(terminal):
    terminal.answer("Device [cpu]: ", "\n2\n\n\n\n\n")
    assert terminal.finish() == 0
    assert tomllib.loads(FILE.read_text())["hardware"]["processes"] == 2
