"""The PJRT client, on the CPU plugin and on the mock. Each suite has a process of its own."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_PJRT_PLUGIN"), reason="TEST_PJRT_PLUGIN names no CPU plugin"
)


@pytest.fixture
def run_suite(xlaunch):
    def run(suite, **variables):
        result = subprocess.run(
            [xlaunch.with_name("pjrt_tests"), f"--test-suite={suite}"],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert re.search(r"assertions: +[1-9]", result.stdout), result.stdout
        return result

    return run


@pytest.mark.parametrize("suite", ["client", "threads", "drop", "exit", "fork"])
def test_client(run_suite, suite):
    run_suite(suite)


@pytest.mark.parametrize("suite", ["plugin", "cache"])
def test_the_plugin_logs_nothing(run_suite, suite):
    assert run_suite(suite).stderr == ""


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.full)])
def test_processes_with_one_device_each(run_suite, ranks):
    def run_rank(rank):
        return run_suite("slice", RANK=str(rank), WORLD_SIZE=str(ranks))

    with ThreadPoolExecutor(ranks) as pool:
        assert len(list(pool.map(run_rank, range(ranks)))) == ranks
