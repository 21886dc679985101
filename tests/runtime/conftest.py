"""Fixtures for tests that run programs built on the runtime."""

import pytest


@pytest.fixture
def program(xlaunch):
    """The path of a program in the build."""
    return xlaunch.parent.joinpath


@pytest.fixture
def train(launcher, program):
    """Runs a program of the build on CPU ranks, and requires that it succeeds."""

    def run(ranks, name, *arguments, flags=(), **options):
        result = launcher.run("-n", ranks, *flags, program(name), *arguments, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run
