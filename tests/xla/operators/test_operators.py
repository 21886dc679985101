"""Runs the XLA device's operators against the CPU's; see table.h."""

import os
import subprocess

import pytest


@pytest.mark.long
@pytest.mark.usefixtures("pjrt_plugin")
def test_operators(xlaunch, request):
    result = subprocess.run(
        [xlaunch.parent / "xla_operator_tests"],
        env={**os.environ, "TEST_ALL_VARIANTS": str(int(request.config.getoption("full")))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
        check=False,
    )
    assert result.returncode == 0, result.stdout
