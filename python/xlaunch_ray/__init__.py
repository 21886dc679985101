"""Runs xlaunch jobs on a Ray cluster. `xlaunch ray` is this package behind a command line."""

import subprocess
import sys
from collections.abc import Sequence
from os import PathLike

import ray

from .job import Job, Result, print_to
from .plan import LaunchError, Plan

__all__ = ["LaunchError", "Result", "run"]

Word = str | PathLike[str]


def run(arguments: Sequence[Word], *, xlaunch: Word = "xlaunch", echo: bool = True) -> Result:
    """Runs `xlaunch ray ARGUMENTS...` on the cluster that this program is connected to.

    A job that fails gives a result with its exit code; one that cannot start raises LaunchError.
    With `echo`, the job's output also goes to this program's. However the call ends, the job's
    processes are stopped and its resources released.
    """
    if isinstance(arguments, str):
        raise TypeError('give the arguments as a list, such as ["-n", "2", "./train"]')
    if not ray.is_initialized():  # any other call would start a cluster of its own
        raise LaunchError("this program is not connected to Ray; call ray.init() first")
    try:
        answer = subprocess.run([xlaunch, "ray", "--dry-run", *arguments], capture_output=True)
    except OSError as error:
        raise LaunchError(f"cannot run xlaunch ({error}); give its path as xlaunch=") from error
    remarks = answer.stderr.decode(errors="replace")
    if answer.returncode != 0:
        raise LaunchError(remarks.strip().removeprefix("xlaunch: "), answer.returncode)
    plan = Plan.from_json(answer.stdout)
    if plan.address is not None:
        raise LaunchError("this program is already connected to Ray; leave out --address")
    job = Job(plan, print_to(sys.stdout), print_to(sys.stderr)) if echo else Job(plan)
    job.errors.write(answer.stderr)
    return job.run()
