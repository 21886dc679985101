"""A user's terminal, for tests of job control."""

import os
import pty
import shlex
import subprocess
from pathlib import Path

from jobs import read_until, wait_for


class Shell:
    """An interactive bash on a terminal."""

    def __init__(self, launcher):
        self.keyboard, device = pty.openpty()
        self.program = launcher.program
        self.process = subprocess.Popen(
            ["bash", "--norc", "-i"],
            env=os.environ | {"JOB_MARK": launcher.mark, "CUDA_VISIBLE_DEVICES": ""},
            preexec_fn=lambda: os.login_tty(device),
        )
        launcher.started.append(self.process)
        os.close(device)
        self.type("set -b")  # tells of a stopped job at once

    def type(self, line):
        os.write(self.keyboard, f"{line}\n".encode())

    def run(self, command, ending=""):
        self.type(shlex.join([str(self.program), "run", *command]) + ending)

    def expect(self, text):
        read_until(self.keyboard, text)

    def check_that_it_has_the_keyboard(self):
        # A builtin: a program could still own the terminal when the test looks for the job.
        self.type(": > typed")
        wait_for(lambda: Path("typed").exists() or Path("line").exists())
        assert not Path("line").exists()
