import functools

import pytest


@pytest.fixture
def sweep(launcher):
    """Runs `xlaunch sweep` to its end."""
    return functools.partial(launcher.run, command="sweep")


@pytest.fixture
def mock_gpus(xlaunch):
    """The variables of a machine with four GPUs, of which the given ones are visible."""
    driver = {"LD_LIBRARY_PATH": str(xlaunch.parents[1] / "mock_nvml"), "MOCK_NVML_GPUS": "4"}
    return lambda visible: driver | {"CUDA_VISIBLE_DEVICES": visible}
