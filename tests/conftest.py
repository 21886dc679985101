"""Fixtures for black-box tests of the launcher and the runtime."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from jobs import Launcher

REPOSITORY = Path(__file__).resolve().parents[1]

# Anything that would configure the launcher, or make it believe that it is already in a job.
INHERITED_PREFIXES = (
    "XLAUNCH_",
    "PET_",
    "TORCHELASTIC_",
    "TORCH_NCCL_",
    "SLURM_",
    "SBATCH_",
    "SRUN_",
    "OMPI_",
    "MPI_LOCAL",
    "PMI_",
    "PMIX_",
    "PALS_",
    "PBS_",
    "LSB_",
    "LSF_PM_",
    "JSM_",
    "CSM_",
    "FLUX_",
    "MV2_",
    "ALPS_",
    "AWS_",
    "AZURE_",
    "GOOGLE_",
    "RCLONE_",
    "MLFLOW_",
    "WANDB_",
    "TPU_",
    "MASTER_",
    "LOCAL_",
    "GROUP_",
    "ROLE_",
)
INHERITED_NAMES = (
    "RANK",
    "WORLD_SIZE",
    "OMP_NUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
    "GLOO_SOCKET_IFNAME",
    "NCCL_SOCKET_IFNAME",
    "CUDA_DEVICE_ORDER",
    "PYTHON_EXEC",
    "PYTHONUNBUFFERED",
)

# Read now: `isolated` removes the variable before each test.
BIN_DIR = Path(os.environ.get("XLAUNCH_TEST_BIN_DIR", REPOSITORY / "build" / "bin")).resolve()

# Under `&` or nohup these are ignored, which children inherit. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run whole matrices, and not samples")


def is_grouped(item):
    return item.get_closest_marker("xdist_group")


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the groups
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "module_network" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    # The longest start first, so that no worker is left with one at the end.
    items.sort(key=lambda item: not (item.get_closest_marker("long") or is_grouped(item)))
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def xlaunch():
    """The path of the program under test."""
    path = BIN_DIR / "xlaunch"
    if not path.is_file():
        pytest.fail(f"{path} is missing; run scripts/build.sh or set XLAUNCH_TEST_BIN_DIR")
    return path


@pytest.fixture(scope="session")
def pjrt_plugin():
    """The path of OpenXLA's CPU plugin."""
    if "TEST_PJRT_PLUGIN" not in os.environ:
        pytest.skip("needs TEST_PJRT_PLUGIN, which scripts/test.sh sets on x86-64")
    return Path(os.environ["TEST_PJRT_PLUGIN"])


@pytest.fixture(scope="session")
def servers_dir():
    """The folder of weed, etcd and mpiexec.hydra."""
    if "TEST_SERVERS_DIR" not in os.environ:
        pytest.skip("needs TEST_SERVERS_DIR, which scripts/test.sh sets")
    return Path(os.environ["TEST_SERVERS_DIR"])


@pytest.fixture(scope="session")
def gdb():
    if not shutil.which("gdb"):
        stop = pytest.fail if os.environ.get("TEST_REQUIRE_CLUSTER") else pytest.skip
        stop("needs gdb, which scripts/install-cluster-tools.sh installs")


@pytest.fixture
def launcher(xlaunch):
    """Starts `xlaunch run`, and ends whatever a failed test leaves running."""
    launcher = Launcher(xlaunch)
    yield launcher
    launcher.close()


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Runs the test in an empty `tmp_path`, with a home of its own and a clean environment."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(INHERITED_PREFIXES) or name in INHERITED_NAMES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    # Tests run side by side, and a thread that spins takes the core from the one it waits for.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("DEBUGINFOD_URLS", "")
    monkeypatch.chdir(tmp_path)
