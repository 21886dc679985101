"""`xlaunch config` without a terminal: detection, plain questions, and the file that it writes."""

import os
import resource
import signal
import stat
import subprocess
import tomllib
from pathlib import Path

import pytest

FILE = Path("xlaunch.toml")


@pytest.fixture
def config(xlaunch):
    """Runs the command on a machine with `gpus` mock GPUs."""

    def run(*arguments, answers="", gpus=0, before_start=None, **variables):
        driver = {
            "LD_LIBRARY_PATH": str(xlaunch.parents[1] / "mock_nvml"),
            "MOCK_NVML_GPUS": str(gpus),
        }
        return subprocess.run(
            [xlaunch, "config", *arguments],
            input=answers,
            env=os.environ | driver | variables,
            preexec_fn=before_start,
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run


def written(result, file=FILE):
    assert result.returncode == 0, result.stderr
    return tomllib.loads(Path(file).read_text())


@pytest.mark.parametrize(("gpus", "device"), [(0, "cpu"), (2, "cuda")])
def test_default_writes_the_detected_device(config, gpus, device):
    assert written(config("--default", gpus=gpus))["hardware"]["device"] == device
    assert "# Micro-batches in each update\naccumulation_steps = 1\n" in FILE.read_text()
    assert config("--show").stdout == config("--default", "--show", gpus=gpus).stdout


def test_xla_asks_for_a_plugin_which_another_device_drops(config):
    result = config(answers="xla\n\n/opt/plugin.so\n2\n" + "\n" * 4)
    assert "the device xla needs a plugin" in result.stdout + result.stderr
    assert written(result)["xla"] == {"pjrt_plugin": "/opt/plugin.so"}
    assert written(result)["hardware"] == {"device": "xla", "processes": 2}
    assert written(config(answers="auto\n" + "\n" * 4))["xla"] == {}


def test_commented_out_settings_are_the_defaults(config):
    config("--default")
    before = config("--show").stdout
    lines = FILE.read_text().splitlines()
    is_setting = [line.startswith("# ") and line.split()[2:3] == ["="] for line in lines]
    assert any(is_setting)
    FILE.write_text("\n".join(x[2:] if on else x for x, on in zip(lines, is_setting, strict=True)))
    assert config("--show").stdout == before


@pytest.mark.parametrize(
    ("variables", "summary"),
    [
        ({}, "3 GPUs (0: Mock GPU A, 1: Mock GPU B, 2: Mock GPU C)"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "hides every GPU"),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,1"}, "hides every GPU"),
        ({"CUDA_VISIBLE_DEVICES": "2,1"}, "2 GPUs (0: Mock GPU C, 1: Mock GPU B)"),
        ({"CUDA_VISIBLE_DEVICES": "0,2,-1,1"}, "2 GPUs (0: Mock GPU A, 1: Mock GPU C)"),
        ({"CUDA_VISIBLE_DEVICES": "1,7,0"}, "1 GPU (0: Mock GPU B)"),
        ({"CUDA_VISIBLE_DEVICES": "7"}, "numbered from 0 to 2"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-9e8d35e2"}, "1 GPU (0: Mock GPU C)"),
        ({"CUDA_VISIBLE_DEVICES": "MIG-377e0049"}, "1 GPU (0: MIG-377e0049)"),
        ({"MOCK_NVML_DENIED": "1"}, "2 GPUs (0: Mock GPU A, 1: Mock GPU C)"),
        ({"MOCK_NVML_BROKEN": "1"}, "Driver/library version mismatch"),
    ],
)
def test_gpus_are_detected(config, variables, summary):
    assert summary in config("--default", gpus=3, **variables).stdout


def test_cores_follow_the_affinity_mask(config):
    core = min(os.sched_getaffinity(0))
    result = config("--default", before_start=lambda: os.sched_setaffinity(0, {core}))
    assert "has 1 core," in result.stdout


def test_answers_on_a_pipe(config):
    result = config(answers="CUDA\r\n1, 3\r\n2\r\nhead\r\n2\r\nfsdp\r\n8", gpus=4)
    settings = written(result)
    assert settings["hardware"] == {"device": "cuda", "gpus": [1, 3], "processes": "auto"}
    assert settings["cluster"] == {"nodes": 2, "master_addr": "head"}
    assert settings["training"] == {
        "precision": "bf16",
        "sharding": "zero3",
        "accumulation_steps": 8,
    }
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize("gpus", [0, 1, 4])
def test_empty_answers_take_the_detected_defaults(config, gpus):
    written(config(answers="\n" * 6, gpus=gpus))
    assert config("--show").stdout == config("--default", "--show", gpus=gpus).stdout


def test_a_wrong_answer_is_explained_and_asked_again(config):
    result = config(answers="cdua\ncuda\n2\n0,0\nboth\n1\n0\n1\n\n\n\n", gpus=2)
    assert written(result)["hardware"]["gpus"] == [1]
    for why in ('mean "cuda"?', "no GPU 2", "named twice", "not a GPU", "from 1 to 65536"):
        assert why in result.stdout


def test_endless_wrong_answers_end_in_an_error(config):
    result = config(answers="y\n" * 1000)
    assert result.returncode == 2
    assert 'hardware.device cannot be "y"' in result.stderr


def test_a_tpu_slice_is_configured_without_its_hardware(config):
    result = config(answers="tpu\nv4-7\nv4-16\na,b,c\na,b\n\n\n\n")
    settings = written(result)
    assert settings["tpu"] == {"type": "v4-16", "hosts": ["a", "b"]}
    assert settings["cluster"] == {"nodes": 2}
    assert "shape is not known" in result.stdout
    assert "2 hosts, not 3" in result.stdout


def test_editing_keeps_what_is_not_asked(config):
    FILE.write_text(
        'hardware = {device = "cuda", gpus = [1], processes = 1}\n'
        'training = {precision = "fp16", seed = 7}\n'
        'env.NCCL_DEBUG = "INFO"\n'
    )
    settings = written(config(answers="\n" * 6, XLAUNCH_SEED="9"))
    assert settings["hardware"] == {"device": "cuda", "gpus": [1], "processes": 1}
    assert (settings["training"]["precision"], settings["training"]["seed"]) == ("fp16", 7)
    assert settings["env"] == {"NCCL_DEBUG": "INFO"}
    assert written(config(answers="cpu\n3\n\n\n\n\n"))["hardware"] == {
        "device": "cpu",
        "processes": 3,
    }


def test_a_damaged_file_can_be_replaced(config):
    FILE.write_text("[hardware")
    result = config(answers="\n" * 6)
    assert "xlaunch.toml:1:" in result.stdout
    assert written(result)["hardware"]["device"] == "cpu"


@pytest.mark.parametrize("answered", range(6))
def test_end_of_input_leaves_the_old_file(config, answered):
    FILE.write_text("# mine\n")
    result = config(answers="\n" * answered)
    assert result.returncode == 2
    assert "nothing was written" in result.stderr
    assert (FILE.read_text(), os.listdir()) == ("# mine\n", [FILE.name])


def test_a_failed_write_leaves_the_old_file(config):
    def allow_only_tiny_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    FILE.write_text("# mine\n")
    result = config("--default", before_start=allow_only_tiny_files)
    assert result.returncode == 2
    assert "cannot write xlaunch.toml" in result.stderr
    assert (FILE.read_text(), os.listdir()) == ("# mine\n", [FILE.name])


def test_the_file_goes_where_it_is_told(config):
    result = config("--default", "--output", "new/folder/a.toml")
    written(result, "new/folder/a.toml")
    assert "xlaunch run --config new/folder/a.toml" in result.stdout
    written(config("--default", XLAUNCH_CONFIG="b.toml"), "b.toml")
    Path("c.toml").write_text("training.seed = 7")
    copy = written(config("--config", "c.toml", "--output", "d.toml", answers="\n" * 6), "d.toml")
    assert copy["training"]["seed"] == 7
    assert Path("c.toml").read_text() == "training.seed = 7"
    assert not FILE.exists()


def test_a_link_and_its_targets_permissions_survive(config):
    target = Path("shared.toml")
    target.touch(mode=0o640)
    FILE.symlink_to(target)
    assert written(config("--default"), target)["version"] == 1
    assert FILE.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "."], "it is a folder"),
        (["--output", "s3://b/x"], "s3://b/x is a URL"),
        (["--output", "fifo"], "not a regular file"),
        (["--output", "fifo/a.toml"], "Not a directory"),
        (["--output", "loop"], "symbolic links"),
        (["--output", ""], "needs the name of a file"),
        (["--default", "--config", "a", "--output", "b"], "--config would do nothing"),
        (["--frobnicate"], "--frobnicate"),
    ],
)
def test_bad_arguments_are_refused_before_any_question(config, arguments, message):
    os.mkfifo("fifo")
    os.symlink("loop", "loop")
    result = config(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
