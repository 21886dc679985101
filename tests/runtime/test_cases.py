"""Runs the C++ cases on every number of ranks and every CPU backend."""

import re

import pytest
from jobs import sh
from matrix import sampled

SUITES = ["collectives", "parity", "gradients", "updates", "loaders", "checkpoints", "drift"]


def check_suite(train, suite, backend, ranks):
    late = backend == "late"
    result = train(
        ranks,
        "runtime_tests",
        f"--test-suite={suite}",
        flags=["--backend", "shm" if late else backend],
        env={"TEST_LATE_BACKEND": "1"} if late else {},
    )
    assert len(re.findall(r"assertions: +[1-9]\d* \|", result.stdout)) == ranks


@sampled(suite=SUITES, backend=["shm", "gloo", "late"], ranks=[1, 2, 3], together=2)
def test_suite(train, suite, backend, ranks):
    check_suite(train, suite, backend, ranks)


# Parity takes as long as the rest together, and the last test here runs most of it on four ranks.
@pytest.mark.parametrize(
    "suite", [pytest.param(s, marks=pytest.mark.full) if s == "parity" else s for s in SUITES]
)
def test_suite_on_four_ranks(train, suite):
    check_suite(train, suite, "shm", 4)


@pytest.mark.parametrize("backend", ["shm", "gloo", "late"])
def test_contracts(train, backend):
    check_suite(train, "device,backend", backend, 3)


@pytest.mark.parametrize("suite", ["collectives,backend", "updates"])
def test_suite_on_nodes_of_two_ranks_and_one(launcher, program, suite):
    as_nodes = [*sh('GROUP_WORLD_SIZE=2 GROUP_RANK=$((RANK % 2)) exec "$@"'), "-"]
    result = launcher.run("-n", 3, *as_nodes, program("runtime_tests"), f"--test-suite={suite}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"assertions: +[1-9]\d* \|", result.stdout)) == 3


@pytest.mark.parametrize("loops", [15, pytest.param(250, marks=pytest.mark.full)])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_random_loops(train, ranks, loops):
    env = {"TEST_LOOPS": str(loops)}
    result = train(ranks, "runtime_tests", "--test-suite=random_loops", env=env)
    counts = re.search(r"(\d+) loops gave the plain result, and (\d+) an error", result.stdout)
    print(counts[0])
    assert int(counts[1]) + int(counts[2]) == loops
    assert int(counts[1]) >= loops // 5


def test_collectives_on_their_background_thread(train):
    train(2, "runtime_tests", "--test-suite=collectives,gradients", env={"OMP_NUM_THREADS": "2"})


def test_hybrid_groups_of_two_on_the_late_backend(train):
    train(4, "runtime_tests", "--test-case=every sharding*", env={"TEST_LATE_BACKEND": "1"})
