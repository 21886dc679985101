"""A folder of checkpoints on a disk that has no room for even an empty subfolder."""

import contextlib
import os
from pathlib import Path

import pytest
from cluster.hosts import Namespaces


@pytest.fixture
def disk(namespaces_allowed):
    """A tmpfs with few inodes, reached through the root of the namespace that has it."""
    Path("disk").mkdir()
    with contextlib.closing(Namespaces()) as namespaces:
        namespaces.run("mount", "-t", "tmpfs", "-o", "nr_inodes=20", "small", "disk")
        yield Path(f"/proc/{namespaces.keeper.pid}/root{os.getcwd()}/disk")


def fill(folder):
    for number in range(os.statvfs(folder).f_ffree):
        (folder / f"filler-{number}").touch()
    with pytest.raises(OSError, match="No space left"):
        (folder / "folder").mkdir()


def test_a_job_starts_there_and_clears_the_save_that_filled_it(disk, driver):
    killed = driver(disk, "killed")
    killed("lock")
    killed("save", 1, 1)
    fill(disk / killed("begin", 2))
    killed.kill()

    job = driver(disk, "next")
    job("lock")
    assert job("list") == "step-000000001"
    assert job("save", 3, 3) == "step-000000003"
    assert driver(disk, "next", 1).attempt("lock")[0] == "usage"  # there is no fence to stop `job`


def test_an_earlier_attempt_is_still_refused(disk, driver):
    later = driver(disk, "job", 1)
    later("lock")
    later("unlock")
    fill(disk)
    assert "a later start of this job" in driver(disk, "job", 0).attempt("lock")[1]
