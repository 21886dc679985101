"""Runs the XLA device's operators against the CPU's; see table.h."""

import os
import subprocess

import pytest


@pytest.mark.long
@pytest.mark.usefixtures("pjrt_plugin")
def test_operators(xlaunch, request):
    if request.config.getoption("full"):
        settings = {"TEST_ALL_VARIANTS": "1"}
    else:  # LLVM's optimizer would take two fifths of the time; XLA's own passes still run
        settings = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    result = subprocess.run(
        [xlaunch.parent / "xla_operator_tests"],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
        check=False,
    )
    assert result.returncode == 0, result.stdout
