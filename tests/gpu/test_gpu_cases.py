"""The runtime's C++ cases, and those that only a GPU has, on simulated GPUs."""

import re

import pytest
from matrix import sampled

SUITES = ["collectives", "parity", "gradients", "updates", "loaders", "checkpoints", "gpu"]
SUITES += ["drift", "random_loops"]


def passed_on(result):
    return len(re.findall(r"assertions: +[1-9]\d* \|", result.stdout))


@pytest.mark.long
@sampled(
    suite=SUITES,
    ranks=[1, 2, 3, 4],
    always=[
        {"suite": "gpu", "ranks": 2},
        {"suite": "parity", "ranks": 1},
        {"suite": "drift", "ranks": 2},
    ],
)
def test_suite(on_gpus, simulated, suite, ranks):
    result = on_gpus(ranks, simulated("runtime_tests"), f"--test-suite={suite}")
    assert passed_on(result) == ranks


def test_contracts(on_gpus, simulated):
    assert passed_on(on_gpus(3, simulated("runtime_tests"), "--test-suite=device,backend")) == 3


def test_hybrid_groups_of_two(on_gpus, simulated):
    cases = "--test-case=a loop on a stream*,clipping through the settings"
    assert passed_on(on_gpus(4, simulated("runtime_tests"), cases)) == 4


def test_gloo_is_given_messages_in_host_memory(on_gpus, simulated):
    command = [simulated("runtime_tests"), "--test-case=a message goes round a ring"]
    assert passed_on(on_gpus(1, "-n", 2, "--backend", "gloo", *command)) == 2
