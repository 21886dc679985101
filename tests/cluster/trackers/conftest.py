"""A real MLflow server, on the loopback of a host that has no route out."""

import os
import uuid
from pathlib import Path

import pytest
from mlflow_server import Mlflow


@pytest.fixture(scope="session")
def trackers_dir():
    """The folder of mlflow, wandb, their Python, curl and openssl."""
    if "TEST_TRACKERS_DIR" not in os.environ:
        pytest.skip("needs TEST_TRACKERS_DIR, which scripts/test.sh sets")
    return Path(os.environ["TEST_TRACKERS_DIR"])


@pytest.fixture(scope="module")
def mlflow_for_module(trackers_dir, module_network, tmp_path_factory):
    return Mlflow(trackers_dir, tmp_path_factory.mktemp("mlflow"), module_network(1)[0])


@pytest.fixture
def mlflow(mlflow_for_module, trackers_dir, monkeypatch):
    """The server, with its variables set to a new experiment."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_for_module.url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", f"a & 'é' {uuid.uuid4().hex}")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{trackers_dir}")  # for a machine with no curl
    monkeypatch.setenv("no_proxy", "*")
    mlflow_for_module.start()
    return mlflow_for_module
