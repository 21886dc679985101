"""Kills a rank or the launcher at seeded random moments, and requires an undisturbed run's result.

Usage: python tests/runtime/chaos.py [--kills 100] [--seed 0]
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from jobs import Launcher, shared_memory, wait_for
from runtime.results import weights_and_log

REPOSITORY = Path(__file__).resolve().parents[2]
GPT = ["train_gpt", "--data", REPOSITORY / "examples", "--out", "out", "--steps", 120]
GPT += ["--layers", 1, "--width", 32, "--batch-size", 7, "--dropout", 0.1, "--save-every", 4]
RUNS = [
    (sharding, command)
    for command in (GPT, ["runtime_scenarios", "train_augmented"])
    for sharding in ("ddp", "zero3")
]
MOMENTS = ["start-up", "training", "save"]


def lines_logged():
    with contextlib.suppress(FileNotFoundError):
        return Path("out/metrics.jsonl").read_bytes().count(b"\n")
    return 0


def unfinished_saves():
    with contextlib.suppress(FileNotFoundError):
        return {name for name in os.listdir("out/checkpoints") if not name.startswith("step-")}
    return set()


def await_moment(moment, job, rng):
    """Returns early if the job ends."""

    def until(condition):
        while job.poll() is None and not condition():
            time.sleep(0.0002)

    if moment == "start-up":
        time.sleep(rng.uniform(0, 0.6))
        return
    before, goal = lines_logged(), rng.randint(1, 20)
    until(lambda: lines_logged() >= before + goal)
    if moment == "save":
        earlier = unfinished_saves()
        until(lambda: unfinished_saves() - earlier)
    time.sleep(rng.uniform(0, 0.002))


def result():
    return weights_and_log("out")


def disturb(launcher, command, kills, rng, tally, pids):
    """One run to its end, with up to so many kills. Returns how many, and notes whom they met."""
    job, done = launcher.start(*command), 0
    while done < kills:
        moment = rng.choice(MOMENTS)
        await_moment(moment, job, rng)
        if job.poll() is not None:
            break
        victim = rng.choice(["rank", "launcher"])
        ranks = launcher.ranks()
        pids.update(ranks)
        if victim == "rank" and not ranks:
            continue
        with contextlib.suppress(ProcessLookupError):
            os.kill(rng.choice(ranks) if victim == "rank" else job.pid, signal.SIGKILL)
        done += 1
        tally[f"{victim} in {moment}"] += 1
        # A second restart by the launcher would back off, so then the script does it.
        if victim == "launcher" or job.poll() is not None or done % 2 == 0:
            job.kill()
            launcher.finish(job)
            wait_for(lambda: not launcher.living())
            job = launcher.start(*command)
    ended = launcher.finish(job)
    assert ended.returncode == 0, ended.stderr
    return done


def chaos(launcher, kills, seed):
    """Works in the present folder. Returns how many kills of each kind there were."""
    rng, tally, pids = random.Random(seed), Counter(), set()
    shared_before = set(os.listdir("/dev/shm"))
    for index, (sharding, (name, *arguments)) in enumerate(RUNS):
        flags = ["-n", 2, "--sharding", sharding, "--accumulation-steps", 2, "--max-restarts", 99]
        command = [*flags, "--bucket-cap-mb", 0.02, launcher.program.parent / name, *arguments]
        shutil.rmtree("out", ignore_errors=True)
        disturb(launcher, command, 0, rng, tally, pids)
        undisturbed = result()
        left = len(range(index, kills, len(RUNS)))
        while left > 0:
            shutil.rmtree("out")
            left -= disturb(launcher, command, left, rng, tally, pids)
            assert result() == undisturbed, f"{name} under {sharding} ended differently"
            assert launcher.living() == []
            assert shared_memory(pids) <= shared_before
            tally["runs compared"] += 1
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.closing(Launcher(REPOSITORY / "build" / "bin" / "xlaunch")) as own_launcher,
    ):
        print(dict(sorted(chaos(own_launcher, options.kills, options.seed).items())))
