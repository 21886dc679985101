"""The PJRT client, on the CPU plugin and on the mock: each suite of pjrt_tests in its own process."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import BIN_DIR

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_PJRT_PLUGIN"), reason="TEST_PJRT_PLUGIN names no CPU plugin"
)


def run_suite(suite, **variables):
    result = subprocess.run(
        [BIN_DIR / "pjrt_tests", f"--test-suite={suite}"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"assertions: +[1-9]", result.stdout), result.stdout
    return result


@pytest.mark.parametrize("suite", ["client", "threads", "drop", "exit", "fork"])
def test_client(suite):
    run_suite(suite)


@pytest.mark.parametrize("suite", ["plugin", "cache"])
def test_the_plugin_logs_nothing(suite):
    assert run_suite(suite).stderr == ""


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.full)])
def test_processes_with_one_device_each(ranks):
    def run_rank(rank):
        return run_suite("slice", RANK=str(rank), WORLD_SIZE=str(ranks))

    with ThreadPoolExecutor(ranks) as pool:
        assert len(list(pool.map(run_rank, range(ranks)))) == ranks
