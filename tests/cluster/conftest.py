"""Fixtures for tests on several hosts.

    def test_something(network, require, launcher):
        require("sshd")
        first, second = network(2, own_name_is_loopback=True)
        launcher.run(..., through=second.through)

`module_network` is the same for hosts that serve a whole module.
"""

import contextlib
import os
import shutil
import subprocess

import pytest
from hosts import PROGRAMS_NEEDED, Network
from slurm_cluster import SLURM_PROGRAMS, Slurm


def cannot_run(reason):
    if os.environ.get("TEST_REQUIRE_CLUSTER"):
        pytest.fail(f"cluster tests are required, but this one {reason}", pytrace=False)
    # scripts/test.sh looks for these words.
    pytest.skip(f"cluster test {reason}")


@pytest.fixture(scope="session")
def require():
    """`require(*programs)` skips the test unless it is root and has them; in CI it fails it."""

    def require(*programs):
        if os.geteuid() != 0:
            cannot_run("needs root")
        if missing := [str(program) for program in programs if not shutil.which(program)]:
            cannot_run(f"needs {', '.join(missing)}")

    return require


@pytest.fixture(scope="session")
def namespaces_allowed(require):
    require(*PROGRAMS_NEEDED)
    trial = subprocess.run(["unshare", "--net", "--uts", "--mount", "true"], capture_output=True)
    if trial.returncode != 0:
        cannot_run(f"needs namespaces ({trial.stderr.decode().strip()})")


def networks(tmp_path_factory):
    with contextlib.ExitStack() as made:
        yield lambda count, **options: made.enter_context(
            Network(tmp_path_factory.mktemp("network"), count, **options)
        )


@pytest.fixture
def network(namespaces_allowed, tmp_path_factory):
    """`network(count, own_name_is_loopback=False)` makes hosts that last until the test ends."""
    yield from networks(tmp_path_factory)


@pytest.fixture(scope="module")
def module_network(namespaces_allowed, tmp_path_factory):
    yield from networks(tmp_path_factory)


@pytest.fixture(scope="module")
def slurm_for_module(require, module_network, tmp_path_factory):
    require(*SLURM_PROGRAMS)
    return Slurm(module_network(2), tmp_path_factory.mktemp("slurm"))


@pytest.fixture
def slurm(slurm_for_module):
    """A two-node SLURM with an empty queue."""
    yield slurm_for_module
    slurm_for_module.clear()
