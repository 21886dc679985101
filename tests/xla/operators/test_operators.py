"""Runs the XLA device's operators against the CPU's; see table.h."""

import os
import subprocess

import pytest


@pytest.mark.long
def test_operators(xlaunch, request):
    if "TEST_PJRT_PLUGIN" not in os.environ:
        pytest.skip("needs the CPU plugin in TEST_PJRT_PLUGIN")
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
