"""Fixtures for tests of the packed archive."""

import re
import subprocess

import pytest


@pytest.fixture(scope="session")
def cmake_cache(xlaunch):
    """The variables of the build under test."""
    text = (xlaunch.parents[1] / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+):\w+=(.*)", text, re.MULTILINE))


@pytest.fixture(scope="session")
def prefix(xlaunch, cmake_cache, tmp_path_factory):
    """The archive, unpacked far from where it was made."""
    packed, prefix = tmp_path_factory.mktemp("packed"), tmp_path_factory.mktemp("a prefix")
    config = xlaunch.parents[1] / "CPackConfig.cmake"
    subprocess.run(
        [cmake_cache["CMAKE_CPACK_COMMAND"], "--config", config, "-B", packed], check=True
    )
    (archive,) = packed.glob("xlaunch-*.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "-C", prefix, "--strip-components=1"], check=True)
    return prefix
