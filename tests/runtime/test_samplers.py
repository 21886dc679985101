"""Weighted sampling, batches by length and token budgets, in real processes."""

import json
import math
import random
from array import array
from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path

import pytest
from gpu.conftest import on_gpus, with_gpus  # noqa: F401
from results import losses

SAMPLES = 203
LENGTHS = random.Random(1).sample(range(1, 400), SAMPLES)  # no ties, which would shuffle for free
WEIGHTS = [0 if index % 5 == 0 else 1 + index % 7 * 3 for index in range(SAMPLES)]
BUDGET = 1500
SAMPLERS = {
    "plain": {"global_batch_size": 10},
    "weights": {"global_batch_size": 10, "weights": WEIGHTS, "samples_per_epoch": 155},
    "lengths": {"global_batch_size": 10, "lengths": LENGTHS},
    "budget": {"global_batch_tokens": BUDGET, "lengths": LENGTHS},
    "weights_lengths": {"global_batch_size": 10, "weights": WEIGHTS, "lengths": LENGTHS},
    "weights_budget": {"global_batch_tokens": BUDGET, "weights": WEIGHTS, "lengths": LENGTHS},
}
CUT = ["--accumulation-steps", 2]
# The start of the second epoch: a resumed run must find the order that it left.
PINNED = {
    "plain": [76, 106, 156],
    "weights": [167, 19, 152],
    "lengths": [164, 60, 70],
    "budget": [156, 18, 154],
    "weights_lengths": [83, 41, 83],
    "weights_budget": [39, 83, 89],
}


def arguments(cases, **common):
    """Those of samplers.cpp for the cases, each a folder and its options."""
    for folder, options in cases.items():
        Path(folder).mkdir(parents=True, exist_ok=True)
        words = [folder]
        for key, value in ({"samples": SAMPLES} | common | options).items():
            if isinstance(value, list):
                code = "d" if key.startswith("weights") else "q"
                Path(folder, key).write_bytes(array(code, value).tobytes())
            else:
                words.append(f"{key}={int(value)}")
        yield " ".join(words)


@pytest.fixture
def run(train):
    """Runs the cases in one job, and returns what that printed."""

    def run_cases(ranks, cases, flags=(), **common):
        return train(ranks, "samplers", *arguments(cases, **common), flags=flags).stderr

    return run_cases


def under(folder, cases):
    return {f"{folder}/{name}": options for name, options in cases.items()}


def error(folder, rank=0):
    path = Path(folder, f"error-{rank}")
    return path.read_text() if path.exists() else ""


def batches(folder, rank=0):
    assert error(folder, rank) == ""
    return [json.loads(line) for line in Path(folder, f"batches-{rank}").read_text().splitlines()]


def updates(folder, epoch=None, field="indices"):
    lines = [line for line in batches(folder) if epoch in (None, line["epoch"])]
    return [
        [value for line in group for value in line[field]]
        for _, group in groupby(lines, lambda line: line["update"])
    ]


def flat(lists):
    return [value for values in lists for value in values]


def plain_losses(indices_by_update, lengths):
    """SGD on the mean over each update's tokens."""
    slope = offset = 0.0
    for indices in indices_by_update:
        points = [(math.sin(i + t), math.cos(i)) for i in indices for t in range(lengths[i])]
        errors = [(x, slope * x + offset - 2 * x - y) for x, y in points]
        yield sum(e * e for _, e in errors) / len(errors)
        slope -= 0.2 * sum(e * x for x, e in errors) / len(errors)
        offset -= 0.2 * sum(e for _, e in errors) / len(errors)


def test_each_sampler_trains_alike_on_any_ranks_and_after_resumes(run):
    run(1, under("one", SAMPLERS))
    run(3, under("three", SAMPLERS), CUT, workers=2)
    run(3, under("resumed", SAMPLERS), stop=7, workers=1)
    said = run(2, under("resumed", SAMPLERS), ["--accumulation-steps", 3])
    assert said.count("resumed at step 7") == said.count("xlaunch:") == len(SAMPLERS)
    for name, options in SAMPLERS.items():
        alone = updates(f"one/{name}")
        expected = list(plain_losses(alone, options.get("lengths", [1] * SAMPLES)))
        for folder in (f"{layout}/{name}" for layout in ("one", "three", "resumed")):
            assert updates(folder) == alone, folder
            assert updates(folder, field="noises") == updates(f"one/{name}", field="noises")
            assert losses(folder) == pytest.approx(expected, rel=1e-5), folder
            promised = {line["updates_per_epoch"] for line in batches(folder)}
            assert promised == {len(updates(folder, epoch)) for epoch in (0, 1)}, folder
        noises = flat(updates(f"one/{name}", field="noises"))
        assert len(set(noises)) == len(noises), "each draw has its own augmentation"
    assert any(len(set(update)) < len(update) for update in updates("one/weights"))
    assert len(flat(updates("one/weights", 0))) == 155
    assert len(flat(updates("one/weights_lengths", 0))) == SAMPLES
    assert {name: updates(f"one/{name}", 1)[0][:3] for name in SAMPLERS} == PINNED

    for name in ("lengths", "budget"):
        first, second = (updates(f"one/{name}", epoch) for epoch in (0, 1))
        assert sorted(flat(first)) == sorted(flat(second)) == list(range(SAMPLES))
        assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 4
        longest = [max(LENGTHS[index] for index in update) for update in first]
        assert 0.25 < sum(a < b for a, b in pairwise(longest)) / len(first) < 0.75
    assert sorted(map(len, updates("one/lengths", 0))) == [3] + [10] * 20


def test_so_they_do_on_simulated_gpus_with_sharded_parameters(run, request, program):
    cases = {name: SAMPLERS[name] for name in ("weights", "lengths", "weights_budget")}
    run(1, under("cpu", cases), epochs=1)
    command = ["--sharding", "zero3", *CUT, program("sim/samplers")]
    for gpus, more in [(3, {"stop": 7}), (2, {})]:
        words = arguments(under("gpus", cases), epochs=1, workers=2, **more)
        request.getfixturevalue("on_gpus")(gpus, *command, *words)
    for name in cases:
        assert updates(f"gpus/{name}") == updates(f"cpu/{name}")
        assert losses(f"gpus/{name}") == pytest.approx(losses(f"cpu/{name}"), rel=1e-5)


def test_a_budget_bounds_the_padded_tokens_and_ranks_share_them_evenly(run):
    generator = random.Random(2)
    lengths = [min(1000, int(generator.lognormvariate(3.5, 1))) for _ in range(3000)]
    lengths[:2] = [0, 1000]
    options = {"samples": 3000, "lengths": lengths, "global_batch_tokens": 1000, "epochs": 1}
    run(3, {"out": options}, CUT, generators=0)
    assert sorted(flat(updates("out"))) == list(range(3000))
    longest = [max(lengths[index] for index in update) for update in updates("out")]
    padded = [len(update) * most for update, most in zip(updates("out"), longest, strict=True)]
    assert max(padded) <= 1000
    assert sum(lengths) > 0.75 * 1000 * len(padded)
    shares = [batches("out", rank) for rank in range(3)]
    assert any(line["is_filler"] for line in shares[2])
    for lines in zip(*shares, strict=True):
        rows = [0 if line["is_filler"] else len(line["own"]) for line in lines]
        assert max(rows) - min(rows) <= 1
        assert all(line["padded"] <= 1000 / 6 + longest[line["update"]] for line in lines)


def test_draws_follow_the_weights(run):
    weights = [0, 1, 2, 0, 4, 8, 0.5, 16, 3, 0]
    lengths = [1 + index // 10 * 3 for index in range(300)]
    by_length = {"samples": 300, "weights": [w * (1 + i) for i in range(30) for w in weights]}
    by_length |= {"lengths": lengths, "samples_per_epoch": 12000}
    cases = {
        "weights": {"samples": 10, "weights": weights, "global_batch_size": 5000},
        "lengths": by_length | {"global_batch_size": 6},
        "budget": by_length | {"global_batch_tokens": 300},
    }
    run(1, cases, samples_per_epoch=50000, epochs=1, generators=0)

    def check(counts, chances, inflation=1):
        """Pearson's statistic, which is inflated where an update's draws share a bucket."""
        assert all(chances[index] > 0 for index in counts)
        expected = [counts.total() * chance / sum(chances) for chance in chances]
        terms = [(counts[i] - mean) ** 2 / mean for i, mean in enumerate(expected) if mean > 0]
        freedom = len(terms) - 1
        assert sum(terms) / inflation < freedom + 5 * math.sqrt(2 * freedom)

    drawn = flat(updates("weights"))
    check(Counter(drawn), weights)
    pairs = Counter(10 * a + b for a, b in zip(drawn[::2], drawn[1::2], strict=True))
    check(pairs, [a * b for a in weights for b in weights])
    for name in ("lengths", "budget"):
        drawn = flat(updates(name))
        assert len(drawn) == pytest.approx(12000, rel=0.1)
        check(Counter(index % 10 for index in drawn), weights, 2)
        thirds = [sum(by_length["weights"][at : at + 100]) for at in (0, 100, 200)]
        check(Counter(index // 100 for index in drawn), thirds, 12)


def test_weights_reach_past_the_integers_of_a_float(run):
    samples = 2**24 + 4
    Path("out").mkdir()
    with open("out/weights", "wb") as file:
        file.seek(8 * 2**24)
        file.write(array("d", [0, 1e-30, 0, 1e-30]).tobytes())
    run(1, {"out": {"samples": samples, "global_batch_size": 50, "samples_per_epoch": 50}})
    assert set(flat(updates("out"))) == {2**24 + 1, 2**24 + 3}


def test_other_options_beside_the_samplers(run):
    tied = [length // 40 + 1 for length in LENGTHS]
    cases = {
        "in_order": {"global_batch_size": 10, "lengths": tied, "shuffle": False},
        "budget_in_order": {"global_batch_tokens": 50, "lengths": tied, "shuffle": False},
        "per_rank": {"batch_size_per_rank": 2, "weights": WEIGHTS, "samples_per_epoch": 155},
        "weights": SAMPLERS["weights"],
        "one_update": {"global_batch_tokens": 2**62, "lengths": tied},
        "masked": {"global_batch_tokens": 9, "samples": 2, "lengths": [3, 99], "weights": [1, 0]},
    }
    dropping = {name: SAMPLERS[name] for name in ("weights", "lengths", "weights_lengths")}
    dropping = {name: options | {"drop_last": True} for name, options in dropping.items()}
    run(3, cases | under("dropping", dropping))
    longest_first = sorted(range(SAMPLES), key=lambda index: -tied[index])
    for name in ("in_order", "budget_in_order"):
        assert flat(updates(name)) == 2 * longest_first
    assert flat(updates("per_rank")) == flat(updates("weights"))
    assert len(updates("per_rank")[0]) == 6
    assert list(map(len, updates("one_update"))) == [SAMPLES] * 2
    assert set(flat(updates("masked"))) == {0}
    for name, count in zip(dropping, (15, 20, 20), strict=True):
        assert list(map(len, updates(f"dropping/{name}", 0))) == [10] * count
    kept = [set(flat(updates("dropping/lengths", epoch))) for epoch in (0, 1)]
    assert len(kept[0]) == 200
    assert kept[0] != kept[1]


def test_bad_options_are_refused_by_name(run):
    size = {"global_batch_size": 2}
    lengths = {"lengths": [1, 2, 9]}
    weights = {"weights": [1, 2, 3]}
    budget = lengths | {"global_batch_tokens": 9}
    refused = [
        (size | {"weights": [1, math.nan, 1]}, "weights[1] is nan"),
        (size | {"weights": [1, 1, -2]}, "weights[2] is -2"),
        (size | {"weights": [math.inf, 1, 1]}, "weights[0] is inf"),
        (size | {"weights": [0, 0, 0]}, "the weights add up to 0"),
        (size | {"weights": [1e308] * 3}, "the weights add up to inf"),
        (size | {"weights": [1, 1]}, "2 weights for 3 samples"),
        (size | weights | {"shuffle": False}, "leave shuffle on"),
        (size | weights | {"samples_per_epoch": -1}, "samples_per_epoch must be from 1"),
        (size | weights | {"generators": 2}, "call it once in get(index)"),
        (size | {"samples_per_epoch": 2}, "samples_per_epoch needs weights"),
        (size | {"lengths": [1] * 4}, "4 lengths for 3 samples"),
        (size | {"lengths": [1, -1, 1]}, "lengths[1] is -1"),
        (size | {"lengths": [1, 2**32, 1]}, "lengths[1] is 4294967296"),
        (lengths | {"batch_size_per_rank": 2}, "with lengths, batch_size_per_rank"),
        (lengths | {"global_batch_size": 4, "drop_last": True}, "drop_last leaves nothing of 3"),
        (
            lengths | {"global_batch_tokens": 8},
            "lengths[2] is 9, and global_batch_tokens is only 8",
        ),
        (lengths | {"global_batch_tokens": -1}, "global_batch_tokens must be above 0"),
        (budget | size, "takes the place of global_batch_size"),
        (budget | {"drop_last": True}, "turn drop_last off"),
        ({"global_batch_tokens": 9}, "needs the samples' lengths"),
    ]
    run(1, {str(number): options for number, (options, _) in enumerate(refused)}, samples=3)
    for number, (_, message) in enumerate(refused):
        assert message in error(str(number))


def test_ranks_with_different_lists_are_told(run):
    cases = {
        "weights": SAMPLERS["weights"] | {"weights-1": [*WEIGHTS[:-1], math.nan]},
        "lengths": SAMPLERS["lengths"] | {"lengths-1": LENGTHS[::-1]},
    }
    run(2, cases)
    for name in cases:
        for rank in (0, 1):
            assert "the ranks have different loaders" in error(name, rank)
            assert f"rank 1: {name} with checksum" in error(name, rank)


def test_a_resume_with_other_options(run):
    changes = {
        "size": ("lengths", {"global_batch_size": 11}),
        "lengths": ("lengths", {"lengths": LENGTHS[::-1]}),
        "budget": ("budget", {"global_batch_tokens": BUDGET + 1}),
        "to_lengths": ("plain", {"lengths": LENGTHS}),
        "from_lengths": ("lengths", {"lengths": []}),
    }
    before = {name: SAMPLERS[sampler] for name, (sampler, _) in changes.items()}
    others = {"between": SAMPLERS["lengths"] | {"stop": 21}}
    others |= dict.fromkeys(["weights", "weights_size"], SAMPLERS["weights"])
    run(1, before | others, stop=5)
    after = {name: SAMPLERS[sampler] | change for name, (sampler, change) in changes.items()}
    others = {
        "between": SAMPLERS["budget"],
        "weights": SAMPLERS["weights"] | {"weights": [float(w == 0) for w in WEIGHTS]},
        "weights_size": SAMPLERS["weights"] | {"global_batch_size": 8},
        "calm": SAMPLERS["weights"],
    }
    said = run(2, after | others)
    for name in changes:
        assert "Batches by length can change only between epochs" in error(name, 1)
        Path(name, "error-0").unlink()
    assert "global_batch_size 10; it now has 203 shuffled samples" in error("size", 1)
    assert sorted(flat(updates("between", 1))) == list(range(SAMPLES))
    assert "loader0 had 155 draws by weights with checksum" in said
    assert [WEIGHTS[i] > 0 for i in flat(updates("weights", 0))] == [True] * 50 + [False] * 105
    assert flat(updates("weights_size")) == flat(updates("calm"))

    # A refusal loses nothing.
    run(1, {"size": before["size"], "calm_lengths": before["size"]})
    assert updates("size") == updates("calm_lengths")
    assert losses("size") == losses("calm_lengths")


@pytest.mark.parametrize("when", ["seed_first", "seed_later"])
def test_a_seed_that_does_not_reach_the_shuffle_is_said_once(run, when):
    plain = SAMPLERS["plain"] | {"epochs": 1}
    said = run(2, {"seeded": plain | {when: 42}, "calm": plain}, ["--seed", 5, *CUT])
    assert said.count("torch::manual_seed does not reach the shuffle") == 1
    assert "the job's seed, 5; in its place, give --seed" in said
    assert updates("seeded") == updates("calm")


def test_a_seed_that_changes_no_shuffle_is_not_mentioned(run):
    plain = SAMPLERS["plain"] | {"epochs": 1}
    cases = {
        "same": plain | {"seed_first": 5, "seed_later": 5},
        "in_order": plain | {"seed_later": 42, "shuffle": False},
        "resumed": plain | {"stop": 2},
    }
    assert "manual_seed" not in run(2, cases, ["--seed", 5])
    assert "manual_seed" not in run(1, {"resumed": plain}, ["--seed", 6])
