"""Runs the C++ cases on every number of ranks and every CPU backend."""

import re

import pytest

SUITES = ["collectives", "parity", "gradients", "updates", "loaders", "checkpoints"]
WORLDS = [("shm", 4)] + [(backend, n) for backend in ("shm", "gloo", "late") for n in (1, 2, 3)]


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(("backend", "ranks"), WORLDS)
def test_suite(train, suite, backend, ranks):
    late = backend == "late"
    result = train(
        ranks,
        "runtime_tests",
        f"--test-suite={suite}",
        flags=["--backend", "shm" if late else backend],
        env={"TEST_LATE_BACKEND": "1"} if late else {},
    )
    assert len(re.findall(r"assertions: +[1-9]\d* \|", result.stdout)) == ranks


def test_hybrid_groups_of_two_on_the_late_backend(train):
    train(4, "runtime_tests", "--test-case=every sharding*", env={"TEST_LATE_BACKEND": "1"})
