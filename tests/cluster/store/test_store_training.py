"""train_gpt keeps its checkpoints in a real S3 server, on ranks that share no folder."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import uuid
from pathlib import Path

import pytest
from cloud_stand_ins import Azure, Google, StandIn
from jobs import PATIENCE, free_port, wait_for
from run_records import run_ids
from runtime.results import losses, metrics
from runtime.upload_chaos import named, upload_chaos
from s3 import KEY_ID, SECRET
from test_other_clouds import azure_connection, google_emulator

pytestmark = pytest.mark.xdist_group("object_stores")

FIXTURES = Path(__file__).parents[2] / "runtime" / "fixtures"
GPT = ["--data", FIXTURES / "text.txt", "--layers", 1, "--context", 8, "--batch-size", 7]
ENDLESS = 10**7
# Each rank has a working folder and a cache of its own, and perhaps an endpoint.
APART = """
mkdir -p "node$RANK" && cd "node$RANK" || exit
export XDG_CACHE_HOME="$PWD/cache"
export AWS_ENDPOINT_URL="$(printenv "ENDPOINT$RANK" || echo "$AWS_ENDPOINT_URL")"
exec "$@"
"""
OUT = Path("node0/out")
LOG = OUT / "metrics.jsonl"
HANG_TIMEOUT = 8  # less than the 10 s after which a store that makes no progress is reported


class Run:
    """One prefix of the bucket, and the jobs that use it."""

    def __init__(self, launcher, server, relay):
        self.launcher, self.server, self.relay = launcher, server, relay
        self.prefix = uuid.uuid4().hex
        self.url = server.url(self.prefix)
        self.program = launcher.program.parent / "train_gpt"

    def command(self, steps, *more, width=4):
        arguments = ["--steps", steps, "--width", width, "--checkpoints", self.url, *more]
        return ["sh", "-c", APART, "-", self.program, *map(str, GPT + arguments)]

    def start(self, ranks, steps, *more, flags=(), env=None, **options):
        command = ["-n", ranks, *flags, *self.command(steps, *more, **options)]
        with open("errors", "w") as log:
            return self.launcher.start(*command, env=self.relay.env | (env or {}), stderr=log)

    def finish(self, job, code=0):
        assert self.launcher.finish(job).returncode == code, errors()
        return errors()

    def train(self, *arguments, code=0, **options):
        return self.finish(self.start(*arguments, **options), code)

    def straight(self, ranks, steps, flags=()):
        """The log of an undisturbed run in a folder."""
        arguments = [*GPT, "--width", 4, "--steps", steps, "--out", "straight"]
        assert self.launcher.run("-n", ranks, *flags, self.program, *arguments).returncode == 0
        return losses("straight")

    def committed(self):
        keys = self.server.keys(self.prefix)
        return [key.split("/")[0] for key in keys if key.endswith("/manifest.json")]

    @contextlib.contextmanager
    def holding(self, name):
        """Keeps uploads of that file from the server. Gives the event of the first."""
        is_held, may_pass = threading.Event(), threading.Event()

        def hold(method, target):
            if method == "PUT" and name in target:
                is_held.set()
                may_pass.wait(PATIENCE)

        self.relay.on_request = hold
        try:
            yield is_held
        finally:
            may_pass.set()


@pytest.fixture
def run(launcher, server):
    with server.relay() as relay:
        yield Run(launcher, server, relay)
    server.resume()


def errors():
    return Path("errors").read_text()


def wait_for_words(words, job):
    wait_for(lambda: words in errors() or job.poll() is not None)
    assert job.poll() is None, errors()


def logged():
    return LOG.read_bytes().count(b"\n") if LOG.exists() else 0


def new_machines():
    for node in Path().glob("node*"):
        shutil.rmtree(node)


def test_new_machines_resume_with_the_whole_curve(run):
    zero3 = ["--sharding", "zero3"]
    run.train(2, 9, flags=zero3)
    stale, (run_id,) = LOG.read_text(), run_ids(OUT)
    different = "".join(f'{{"step":{step},"loss":0}}\n' for step in range(1, 99))
    for ranks, steps, found in [(3, 18, None), (2, 27, stale), (1, 36, different), (1, 36, None)]:
        new_machines()
        if found:
            OUT.mkdir(parents=True)
            LOG.write_text(found)
        assert "resumed at step" in run.train(ranks, steps, "--save-every", 4, flags=zero3)
        assert [line["step"] for line in metrics(OUT)] == list(range(1, steps + 1))
        assert run_ids(OUT) == [run_id]
    assert losses(OUT) == pytest.approx(run.straight(2, 36), abs=1e-5)
    assert sorted(os.listdir(OUT)) == ["attempts", "metrics.jsonl", "model.safetensors"]
    assert [path for path in Path().glob("node*/cache/**/*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("scheme", "handler", "variables"),
    [("gs", Google, google_emulator), ("az", Azure, azure_connection)],
)
def test_it_resumes_from_stand_ins_of_the_other_clouds(run, scheme, handler, variables):
    run.url = f"{scheme}://bucket/run"
    with StandIn(handler) as cloud:
        run.train(2, 5, env=variables(cloud.endpoint))
        new_machines()
        assert "resumed at step 5" in run.train(2, 9, env=variables(cloud.endpoint))
    assert losses(OUT) == run.straight(2, 9)


def test_a_long_log_is_uploaded_once(run):
    run.server.upload(FIXTURES / "checkpoint-v1", run.prefix)  # which holds no log
    padding = "x" * 300_000
    earlier = "".join(f'{{"step":{step},"note":"{padding}"}}\n' for step in range(1, 10))
    OUT.mkdir(parents=True)
    LOG.write_text(earlier)
    assert "resumed at step 10" in run.train(1, 12)

    run.relay.bytes_received = run.relay.bytes_served = 0
    run.train(1, 14)
    assert max(run.relay.bytes_received, run.relay.bytes_served) < len(earlier) / 3
    new_machines()
    run.train(1, 16)
    assert LOG.read_text().startswith(earlier)
    assert [line["step"] for line in metrics(OUT)] == list(range(1, 17))

    new_machines()
    part, _ = (key for key in run.server.keys(run.prefix) if key.endswith(".part"))
    run.server.put(f"{run.prefix}/{part}", b"cut")
    assert "metrics.jsonl cannot be restored" in run.train(1, 18)
    assert [line["step"] for line in metrics(OUT)] == [16, 17, 18]


@pytest.mark.parametrize(("before", "after"), [(2, 3), pytest.param(1, 4, marks=pytest.mark.full)])
def test_a_rank_fetches_only_its_share(run, before, after):
    options = {"width": 256, "flags": ["--sharding", "zero3", "--bucket-cap-mb", 1]}
    run.train(before, 1, **options)
    manifest = json.loads(run.server.get(f"{run.prefix}/step-000000001/manifest.json"))
    whole = sum(file["bytes"] for file in manifest["files"])
    with contextlib.ExitStack() as stack:
        relays = [stack.enter_context(run.server.relay()) for _ in range(after)]
        env = {f"ENDPOINT{rank}": relay.endpoint for rank, relay in enumerate(relays)}
        assert "resumed at step 1" in run.train(after, 2, env=env, **options)
    assert [relay.bytes_served for relay in relays] == pytest.approx(
        [whole / after] * after, rel=0.1
    )


def test_a_flipped_bit_is_found_by_ranks_that_each_read_a_part(run):
    zero3 = ["--sharding", "zero3"]
    run.train(2, 5, flags=zero3)
    run.train(2, 10, flags=zero3)
    key = f"{run.prefix}/step-000000010/rank-00001.safetensors"
    data = bytearray(run.server.get(key))
    data[-9] ^= 4
    run.server.put(key, data)
    said = run.train(3, 12, flags=zero3)
    assert "rank-00001.safetensors: it does not match its checksum" in said
    assert "resumed at step 5" in said
    assert losses(OUT) == pytest.approx(run.straight(2, 12), abs=1e-5)


def test_training_goes_on_while_the_store_is_paused(run):
    job = run.start(2, ENDLESS, "--save-every", 5, flags=["--grace-period", PATIENCE])
    wait_for(run.committed)
    run.server.pause()
    goal = logged() + 50
    wait_for(lambda: logged() > goal)
    wait_for_words("such saves are put off", job)
    run.server.resume()
    wait_for(lambda: int(run.committed()[-1][5:]) > goal)
    job.terminate()
    assert "preempted" in run.finish(job, 75)
    assert run.committed()[-1] == f"step-{logged():09}"
    assert losses(OUT) == run.straight(2, logged())


def test_a_preemption_waits_for_its_upload_and_that_is_no_hang(run):
    flags = ["--grace-period", PATIENCE, "--hang-timeout", HANG_TIMEOUT]
    with run.holding("rank-00001") as is_held:
        job = run.start(2, ENDLESS, "--save-every", 0, flags=flags)
        wait_for(logged)
        job.terminate()
        assert is_held.wait(PATIENCE)
        wait_for_words("no progress", job)
        assert run.committed() == []
        for pid in run.launcher.living():
            command = Path(f"/proc/{pid}/cmdline").read_text()
            assert KEY_ID not in command
            assert SECRET not in command
        assert len(named(run.launcher, "rclone")) >= 2
        assert sorted(run.launcher.ranks()) == sorted(named(run.launcher, "train_gpt"))
    said = run.finish(job, 75)
    assert f"saved at step {logged()}" in said
    assert run.committed() == [f"step-{logged():09}"]
    assert KEY_ID not in said
    assert SECRET not in said


def test_without_the_launcher_ranks_outwait_their_time_out_for_an_upload(run):
    env = os.environ | run.relay.env | {"JOB_MARK": run.launcher.mark, "WORLD_SIZE": "2"}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    env |= {"XLAUNCH_HANG_TIMEOUT": str(HANG_TIMEOUT), "XLAUNCH_BACKEND": "gloo"}
    with run.holding("rank-00001"), open("errors", "w") as log:
        ranks = [
            subprocess.Popen(run.command(3), env=env | {"RANK": n, "LOCAL_RANK": n}, stderr=log)
            for n in "01"
        ]
        wait_for_words("no progress", ranks[0])
    assert [rank.wait(PATIENCE) for rank in ranks] == [0, 0], errors()
    assert run.committed() == ["step-000000003"]


def test_a_rank_that_freezes_during_an_upload_is_named(run):
    with run.holding("rank-00001") as is_held:
        job = run.start(2, 3, flags=["--hang-timeout", HANG_TIMEOUT])
        assert is_held.wait(PATIENCE)
        os.kill(*named(run.launcher, "train_gpt", 1), signal.SIGSTOP)
        assert "is stopped" in run.finish(job, 124)


def test_a_preemption_that_is_not_committed_does_not_count(run):
    with run.holding("manifest.json"):
        job = run.start(2, ENDLESS, "--save-every", 0, flags=["--grace-period", 2])
        wait_for(logged)
        job.terminate()
        result = run.launcher.finish(job)
        assert result.returncode not in (0, 75)
        assert "state saved" not in errors()


def test_a_store_that_stays_away_ends_the_run_and_the_local_copy_is_named(run):
    job = run.start(2, ENDLESS, "--save-every", 5, flags=["--store-timeout", 6])
    wait_for(run.committed)
    run.server.pause()
    said = run.finish(job, 1)
    step = int(re.findall(r"the save at step (\d+) failed", said)[0])
    kept = set(re.findall(r"(/\S+) on \S+ \(rank \d\)", said))
    assert len(kept) == 2, said
    for part in kept:
        shutil.copytree(part, Path("gathered", Path(part).name), dirs_exist_ok=True)
    arguments = [*GPT, "--width", 4, "--steps", step + 3, "--checkpoints", "gathered"]
    assert f"resumed at step {step}" in run.launcher.run("-n", 2, run.program, *arguments).stderr
    assert losses("out") == run.straight(2, step + 3)


def test_a_store_that_is_absent_or_refuses_at_the_start_is_named(run):
    absent = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    said = run.train(2, 5, flags=["--store-timeout", 1], env=absent, code=1)
    assert f"the opening of {run.url} failed" in said
    said = run.train(2, 5, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret-52d1"}, code=1)
    assert "AWS_SECRET_ACCESS_KEY" in said
    assert "wrong-secret-52d1" not in said
    assert KEY_ID not in said
    assert logged() == 0


def test_a_second_job_is_kept_out_of_the_prefix(run):
    first = run.start(1, ENDLESS, "--save-every", 0)
    wait_for(logged)
    [holder] = named(run.launcher, "train_gpt")
    said = run.train(2, 5, "--out", "second", code=2)
    assert f"pid {holder} on" in said
    assert run.url in said
    assert first.poll() is None


@pytest.mark.long
@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.full)])
def test_kills_during_uploads_lose_no_committed_checkpoint(run, kills):
    upload_chaos(run.launcher, run.relay, run.url, kills, seed=1)
