"""The examples, as a user runs them."""

import gzip
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from bars import write_bars
from jobs import PATIENCE, free_port
from results import losses, metrics

TEXT = Path(__file__).parents[2] / "docs"
SMALL_GPT = ["--data", TEXT, "--steps", "20", "--batch-size", "7", "--layers", "1", "--width", "32"]


def test_gpt_learns_the_same_on_any_layout(train):
    result = train(1, "train_gpt", *SMALL_GPT, "--out", "alone")
    assert "shm backend" in result.stdout
    assert "fused AdamW" in result.stdout
    assert [line["step"] for line in metrics("alone")] == list(range(1, 21))
    expected = losses("alone")
    assert expected[-1] < expected[0] - 0.5
    train(3, "train_gpt", *SMALL_GPT, "--out", "three")
    assert losses("three") == pytest.approx(expected, abs=1e-5)
    flags = ["--sharding", "zero3", "--accumulation-steps", 3, "--bucket-cap-mb", 0.02]
    train(2, "train_gpt", *SMALL_GPT, "--out", "sharded", flags=flags)
    assert losses("sharded") == pytest.approx(expected, abs=1e-5)


def test_the_same_weights_give_the_same_bytes(train):
    for sharding in ("ddp", "zero3"):
        arguments = [*SMALL_GPT, "--dropout", 0.1, "--out", sharding]
        train(2, "train_gpt", *arguments, flags=["--sharding", sharding])
    assert losses("ddp") == pytest.approx(losses("zero3"), abs=1e-5)
    train(2, "train_gpt", *SMALL_GPT, "--dropout", 0.1, "--out", "again")
    assert (
        Path("ddp/model.safetensors").read_bytes() == Path("again/model.safetensors").read_bytes()
    )


def test_gpt_under_the_real_torchrun(train, program):
    train(2, "train_gpt", *SMALL_GPT, "--out", "ours")
    torchrun = [shutil.which("torchrun"), "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [
            *torchrun,
            f"--master-port={free_port()}",
            "--no-python",
            program("train_gpt"),
            *SMALL_GPT,
        ],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        check=True,
        timeout=PATIENCE,
    )
    assert losses("out") == pytest.approx(losses("ours"), abs=1e-5)


def test_progress_is_a_bar_on_a_terminal_and_a_few_lines_in_a_file(launcher, train, program):
    quiet = train(2, "train_gpt", *SMALL_GPT).stderr
    assert quiet.count("\n") == 11
    assert "\r" not in quiet
    assert "step 20/20" in quiet

    ours, theirs = pty.openpty()
    job = launcher.start("-n", 2, program("train_gpt"), *SMALL_GPT, "--out", "bar", stderr=theirs)
    assert launcher.finish(job).returncode == 0
    shown = b""
    while b"20/20" not in shown:
        shown += os.read(ours, 65536)
    assert b"\r[################] step 20/20" in shown
    os.close(ours)
    os.close(theirs)


def test_mnist_counts_every_test_image_once(launcher, train, program, tmp_path):
    write_bars(tmp_path, "train", 1000, gzip.open)
    write_bars(tmp_path, "t10k", 385, open)  # the last batch has one image for three ranks
    train(3, "train_mnist", "--data", ".", "--out", "out", "--epochs", 2)
    last = metrics("out")[-1]
    assert last["test_samples"] == 385
    assert last["test_accuracy"] > 0.95

    os.truncate("t10k-images-idx3-ubyte", 5000)
    result = launcher.run(program("train_mnist"), "--data", ".")
    assert result.returncode == 1
    assert "t10k-images-idx3-ubyte is cut short" in result.stderr


def test_actor_and_critic_learn_the_same_on_any_layout(train):
    train(1, "actor_critic", "alone")
    cut = train(3, "actor_critic", "cut", flags=["--sharding", "zero3", "--accumulation-steps", 2])
    assert "checkpoints" not in cut.stderr
    alone = metrics("alone")
    assert [line["step"] for line in alone] == list(range(1, 401))
    assert [line["step"] for line in alone if "actor_loss" in line] == list(range(2, 401, 2))
    assert alone[0]["reward"] < -0.3
    assert alone[-1]["reward"] > -0.15
    for ours, theirs in zip(metrics("cut"), alone, strict=True):
        assert ours == pytest.approx(theirs, abs=2e-3)
