import functools
import os

import pytest
from terminal import Shell


@pytest.fixture
def shell(launcher):
    shell = Shell(launcher)
    yield shell
    os.close(shell.keyboard)


@pytest.fixture
def sweep(launcher):
    """Runs `xlaunch sweep` to its end."""
    return functools.partial(launcher.run, command="sweep")


@pytest.fixture
def mock_gpus(xlaunch):
    """The variables of a machine with four GPUs, of which the given ones are visible."""
    driver = {"LD_LIBRARY_PATH": str(xlaunch.parents[1] / "mock_nvml"), "MOCK_NVML_GPUS": "4"}
    return lambda visible: driver | {"CUDA_VISIBLE_DEVICES": visible}
