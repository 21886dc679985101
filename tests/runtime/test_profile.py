"""--profile on real ranks, and the norm that is not yet due."""

import re
import shutil
from pathlib import Path

import pytest
from gpu.conftest import on_gpus, simulated, with_gpus  # noqa: F401
from matrix import sampled
from runtime.profiles import (
    PHASES,
    WAITING,
    check_profile,
    count_phases,
    end,
    inside,
    phase_times,
    read_trace,
    updates_of,
)
from runtime.results import metrics

TEXT = Path(__file__).resolve().parents[2] / "docs"
GPT = ["--data", TEXT, "--layers", 1, "--width", 16, "--context", 8, "--batch-size", 8]


@pytest.fixture
def loop(launcher, program):
    """Runs profiled.cpp with these habits, and requires its exit code."""

    def run(*flags, ranks=2, exit_code=0, **habits):
        words = [f"{name}={value}" for name, value in habits.items()]
        result = launcher.run("-n", ranks, *flags, program("profiled"), *words)
        assert result.returncode == exit_code, result.stdout + result.stderr
        assert launcher.living() == []
        return result

    return run


def traces():
    return sorted(str(file) for file in Path().rglob("profile-*"))


@sampled(slow=["data", "forward", "backward", "update", "save", "other"], backend=["shm", "gloo"])
def test_the_slow_rank_and_its_phase_are_named(loop, slow, backend):
    saves = int(slow == "save")
    result = loop("--profile", "2-4", "--backend", backend, steps=4, slow=slow, save_every=saves)
    quick, late = map(phase_times, check_profile(result, 2, 4))
    assert "The slowest is rank 1 (" in result.stderr
    printed = re.search(rf'differs most in "{slow}": (.*) ms against (.*) ms', result.stderr)
    assert list(map(float, printed.groups())) == pytest.approx([late[slow], quick[slow]], abs=0.01)
    assert late[slow] >= 299  # it sleeps for so long
    assert quick[WAITING] > late[WAITING]


@sampled(
    sharding=["ddp", "zero3"], accumulation=[1, 3], optimizers=[1, 2], always=[{"optimizers": 2}]
)
def test_each_update_holds_its_own_phases_and_the_bits_stay(
    loop, sharding, accumulation, optimizers
):
    flags = ["--sharding", sharding, "--accumulation-steps", accumulation, "--bucket-cap-mb", 0]
    habits = {"steps": 11, "optimizers": optimizers, "save_every": 7, "log": "out"}
    plain = loop(*flags, **habits)
    assert "profil" not in plain.stderr
    assert traces() == []
    shutil.rmtree("checkpoints")
    result = loop(*flags, "--profile", **habits)
    assert result.stdout == plain.stdout
    assert "lacks" not in result.stderr
    assert "host's times" not in result.stderr
    passes = accumulation * optimizers
    for slices in check_profile(result, 6, 10, folder="out"):
        assert set(count_phases(slices)) == set(PHASES)
        for number, update in updates_of(slices).items():
            counts = [len(inside(update, slices, name)) for name in PHASES if name != WAITING]
            assert counts == [passes, passes, passes, optimizers, number == 8]
        assert sum(event["name"] == "aten::dropout" for event in slices) == 5 * passes
        assert any(event["name"].startswith('the program\'s "own" ') for event in slices)


def test_clocks_that_are_an_hour_apart_are_aligned(loop):
    result = loop("--profile=2-3", "--backend", "gloo", steps=3, slow="data", seconds_behind=3600)
    first, second = check_profile(result, 2, 3)
    for number in (2, 3):
        # Rank 0's backward pass cannot end before rank 1 has its data, nor begin long after.
        (backward,) = inside(updates_of(first)[number], first, "backward")
        (data,) = inside(updates_of(second)[number], second, "data")
        assert data["ts"] < end(backward) < end(data) + 60e6
        assert inside(updates_of(second)[number], second, "aten::dropout")


@sampled(habit=["holds_scope", "closure", "on_thread", "in_long_work"], steps=[2, 4])
def test_unusual_loops_from_their_first_update(loop, habit, steps):
    result = loop("--profile=1-3", "--sharding", "ddp", steps=steps, **{habit: 1})
    last = min(steps, 3)
    assert ("the run ends after update 2, so the profile does too" in result.stderr) == (last == 2)
    for slices in check_profile(result, 1, last):
        assert count_phases(slices)["backward"] == count_phases(slices)["data"] == last
        assert sum(event["name"] == "aten::dropout" for event in slices) == last


def test_a_preempted_run_writes_what_it_has_and_each_attempt_counts_for_itself(loop):
    check_profile(loop("--profile=2-6", steps=99, stop_at=3, exit_code=75), 2, 3)
    check_profile(loop("--profile=2-6", steps=99, stop_at=7, exit_code=75), 4, 6)
    past = loop("--profile=2-6", steps=8)
    assert "no profile of updates 2-6, as the run resumes after update 7" in past.stderr
    check_profile(loop("--profile", steps=17), 13, 17)
    assert traces() == ["profile-13-17.json", "profile-2-3.json", "profile-4-6.json"]


@pytest.mark.parametrize("steps", [3, 5])
def test_a_run_that_never_gets_there_says_so(loop, steps):
    result = loop("--profile", steps=steps, ranks=1)
    assert f"no profile of updates 6-10, as the run ends after update {steps}" in result.stderr
    assert traces() == []


def test_an_attempt_without_updates_is_not_told_to_give_another_range(loop):
    loop(steps=2, save_every=2, ranks=1)
    result = loop("--profile", steps=2, ranks=1)
    assert "no profile, as this attempt has counted no update" in result.stderr


@sampled(backend=["shm", "gloo"])
def test_a_rank_that_fails_or_leaves_inside_the_range(loop, backend):
    flags = ["--profile=2-9", "--backend", backend]
    failed = loop(*flags, steps=9, throw_at=5, exit_code=1)
    assert "no luck\nThere is no profile, as the run has failed inside" in failed.stderr
    assert "--profile 2-4 ends before that" in failed.stderr
    assert "no profile, as a rank has left" in loop(*flags, steps=4, leaves=1).stderr
    assert traces() == []


def test_a_trace_that_cannot_be_written_does_not_cost_the_run(loop):
    Path("profile-2-3.json/in the way").mkdir(parents=True)
    result = loop("--profile=2-3", steps=5)
    assert re.search(r"updates 2-3 has no trace: .*profile-2-3.json", result.stderr)
    assert "The slowest is" in result.stderr
    assert result.stdout.startswith("weights")


@pytest.mark.parametrize(("start", "message"), [(1, "is running that"), (4, "has taken that")])
def test_a_program_keeps_its_own_profile(loop, start, message):
    result = loop("--profile=3-4", steps=5, own_profiler_at=start, ranks=1)
    (slices,) = check_profile(result, 3, 4, ranks=1)
    assert f"lacks the operators from libtorch's profiler: the program {message}" in result.stderr
    assert not any(event["name"].startswith("aten::") for event in slices)
    assert int(re.search(r"own events (\d+)", result.stdout)[1]) > 0


@pytest.mark.full
def test_a_trace_is_cut_at_its_limit(loop):
    result = loop("--profile=1-60", steps=60, operators=10_000)
    assert "For rank 1, the trace lacks all after the first 500000 events" in result.stderr
    few, many = read_trace("profile-1-60.json")
    assert len(few) < len(many) == 500_000
    assert list(updates_of(many)) == list(range(1, 61))


@pytest.mark.parametrize("device", ["cuda", "xla"])
def test_an_asynchronous_device(request, launcher, program, device):
    def gpt(out, *flags):
        arguments = [*GPT, "--steps", 4, "--out", out]
        if device == "cuda":
            run = request.getfixturevalue("on_gpus")
            return run(2, *flags, program("sim/train_gpt"), *arguments)
        plugin = request.getfixturevalue("pjrt_plugin")
        flags = ("-n", 2, "--device", "xla", "--pjrt-plugin", plugin, *flags)
        result = launcher.run(*flags, program("train_gpt"), *arguments)
        assert result.returncode == 0, result.stderr
        return result

    gpt("plain")
    result = gpt("out", "--profile=2-3")
    assert (
        Path("out/model.safetensors").read_bytes() == Path("plain/model.safetensors").read_bytes()
    )
    for slices in check_profile(result, 2, 3, folder="out"):
        assert count_phases(slices)["backward"] == 2
    assert "These are the host's times" in result.stderr
    missing = "the kernels" if device == "cuda" else "the device's own work"
    assert f"For ranks 0-1, the trace lacks {missing}" in result.stderr


@sampled(use=["item", "compare", "cpu", "isfinite"])
def test_a_norm_that_is_not_yet_due_says_what_to_do(loop, use):
    result = loop("--accumulation-steps", 2, steps=1, norm=use, ranks=1, exit_code=1)
    assert "clip_grad_norm() returns an undefined tensor until the last" in result.stderr


def test_so_it_does_when_nothing_catches_the_error(loop):
    habits = {"steps": 1, "norm": "item", "without_run": 1}
    result = loop("--accumulation-steps", 2, ranks=1, exit_code=134, **habits)
    assert "If this is that norm, use it inside `if (norm.defined())`" in result.stderr


def test_that_norm_can_still_be_tested_and_logged(loop):
    asked = loop("--accumulation-steps", 2, steps=3, norm="defined", ranks=1)
    loop("--accumulation-steps", 2, steps=3, norm="log", log=".", ranks=1)
    norms = list(map(float, re.findall(r"norm (.*)", asked.stdout)))
    assert len(norms) == 3
    assert [line["norm"] for line in metrics()] == pytest.approx(norms, rel=1e-4)
