"""train_lra, against a Python version of its task and its model."""

import gzip
import re
import signal
from pathlib import Path

import lra_oracle
import pytest
import torch
from bars import write_bars
from jobs import wait_for
from results import metrics
from safetensors.torch import load_file
from sweeps import LRA_GRID, SMALL_LRA, check_lra_results, results, wait_for_half_of_lra

MODEL = ["--layers", 1, "--width", 16, "--landmarks", 8, "--warmup", 5, "--lr", 0.01]
TREES = ["--min-length", 3, "--max-length", 40, "--train-size", 500, "--test-size", 50]
SHORT = [*MODEL, *TREES, "--steps", 30, "--validate-every", 10, "--batch-size", 7]
ATTENTIONS = ["softmax", "nystrom"]


def logged(folder, name):
    return [line[name] for line in metrics(folder) if name in line]


def printed_trees(train, *arguments):
    lines = train(1, "train_lra", "--print-test-set", *arguments).stdout.splitlines()
    return [(int(line[0]), line[2:].split()) for line in lines if line[1] == "\t"]


def test_full_size_trees_follow_the_rules(train):
    trees = printed_trees(train, "--min-length", 500, "--max-length", 2000, "--test-size", 200)
    assert len({tuple(words) for _, words in trees}) == 200
    assert all(500 < len(words) < 2000 for _, words in trees)
    assert [label for label, _ in trees] == [lra_oracle.value_of(words) for _, words in trees]
    assert {word for _, words in trees for word in words} == set(lra_oracle.VOCABULARY)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_padded_batches_score_as_single_sequences_do(train, attention):
    train(2, "train_lra", *SHORT, "--attention", attention)
    weights = load_file("out/model.safetensors")
    landmarks = 8 if attention == "nystrom" else None
    labels, trees = zip(*printed_trees(train, *TREES), strict=True)
    tokens = [[lra_oracle.VOCABULARY.index(word) for word in words] for words in trees]
    scores = torch.stack([lra_oracle.scores(weights, row, landmarks) for row in tokens])
    labels = torch.tensor(labels)
    last = metrics("out")[-1]
    assert last["test_samples"] == 50
    assert last["test_loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(scores, labels).item(), abs=1e-5
    )
    assert last["test_accuracy"] == (scores.argmax(1) == labels).sum().item() / 50


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_layout_and_precision_leave_the_curve(train, attention):
    def curve(name, ranks, *flags):
        arguments = [*SHORT, "--attention", attention, "--dropout", 0, "--out", name]
        train(ranks, "train_lra", *arguments, flags=flags)
        return logged(name, "loss")

    alone = curve("alone", 1)
    assert len(alone) == 30
    cut = curve("cut", 3, "--accumulation-steps", 2, "--sharding", "zero3")
    assert cut == pytest.approx(alone, abs=1e-3)
    coarse = curve("coarse", 2, "--precision", "bf16")
    assert coarse != alone
    assert coarse[:10] == pytest.approx(alone[:10], abs=0.05)


def test_batches_by_length_have_under_half_the_padding_and_the_same_curve_on_any_ranks(train):
    def padding(name, ranks, *flags):
        trees = ["--train-size", 1280, "--test-size", 8, "--steps", 40, "--dropout", 0]
        said = train(ranks, "train_lra", *MODEL, *trees, "--out", name, *flags).stdout
        return float(re.search(r"were padding: (\S+)", said)[1])

    assert 0 < padding("alone", 1, "--batch-by-length") < padding("shuffled", 1) / 2
    padding("cut", 3, "--batch-by-length")
    assert logged("cut", "loss") == pytest.approx(logged("alone", "loss"), abs=1e-3)


def test_the_best_checkpoint_is_the_one_tested(train):
    arguments = [*MODEL, *TREES, "--steps", 40, "--validate-every", 2, "--batch-size", 2]
    train(1, "train_lra", *arguments)
    lines = [line for line in metrics("out") if "validation_accuracy" in line]
    best = max(line["validation_accuracy"] for line in lines)
    assert lines[-1]["validation_accuracy"] < best, "the last checkpoint would pass too"
    tested = load_file("out/model.safetensors")
    same = [
        int(shard.parent.name.removeprefix("step-"))
        for shard in Path("out/checkpoints").glob("step-*/rank-00000.safetensors")
        if any(torch.equal(t.flatten(), tested["classes.bias"]) for t in load_file(shard).values())
    ]
    assert [line["validation_accuracy"] for line in lines if line["step"] in same] == [best]


def test_a_killed_run_ends_as_an_undisturbed_one(launcher, train, program):
    arguments = [*MODEL, *TREES, "--steps", 400, "--validate-every", 50, "--batch-size", 7]
    train(2, "train_lra", *arguments, "--out", "calm")
    job = launcher.start("-n", 2, program("train_lra"), *arguments)
    wait_for(lambda: list(Path("out/checkpoints").glob("step-*/manifest.json")))
    job.send_signal(signal.SIGKILL)
    launcher.finish(job)
    wait_for(lambda: not launcher.living())
    train(2, "train_lra", *arguments)
    assert metrics("out") == metrics("calm")

    other = launcher.run(program("train_lra"), *arguments, "--attention", "nystrom")
    assert other.returncode == 1
    assert "this run has softmax attention" in other.stderr


def test_pixel_sequences_are_learnt(train, tmp_path):
    write_bars(tmp_path, "train", 900, gzip.open)
    write_bars(tmp_path, "t10k", 101, open)
    schedule = ["--steps", 500, "--warmup", 5, "--validate-every", 100, "--batch-size", 16]
    train(
        2,
        "train_lra",
        "--layers",
        1,
        "--width",
        32,
        "--lr",
        0.003,
        *schedule,
        "--task",
        "pixel",
        "--data",
        ".",
    )
    last = metrics("out")[-1]
    assert (last["validation_samples"], last["test_samples"]) == (30, 101)
    assert last["test_accuracy"] > 0.5 > 0.2 > last["majority_accuracy"]


@pytest.mark.long
def test_a_sweep_killed_half_way_gives_the_matrix_of_a_calm_one(launcher, program, tmp_path):
    write_bars(tmp_path, "train", 300, gzip.open)
    write_bars(tmp_path, "t10k", 50, open)
    command = [*LRA_GRID, "--parallel", 2, program("train_lra"), *SMALL_LRA]
    assert launcher.run("--out", "calm", *command, command="sweep").returncode == 0
    job = launcher.start(*command, command="sweep")
    wait_for_half_of_lra()
    job.kill()
    launcher.finish(job)
    wait_for(lambda: not launcher.living())
    assert launcher.run(*command, command="sweep").returncode == 0
    check_lra_results()
    assert results() == results("calm")


def test_impossible_lengths_are_refused(launcher, program):
    result = launcher.run(program("train_lra"), "--min-length", 1, "--max-length", 3)
    assert result.returncode == 1
    assert "widen that range" in result.stderr
