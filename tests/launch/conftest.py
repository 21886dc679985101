import functools

import pytest


@pytest.fixture
def sweep(launcher):
    """Runs `xlaunch sweep` to its end."""
    return functools.partial(launcher.run, command="sweep")
