"""`xlaunch ray` on a real Ray of two nodes."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import PATIENCE, read_until, sh, stand_ins, status_fields, wait_for, wait_for_files
from ray_cluster import RayCluster
from runtime.results import metrics, weights_and_log

REPOSITORY = Path(__file__).parents[2]
CPUS = 8
TWO_NODES = ["--nnodes", "2", "--device", "cpu"]
GPT = ["--data", REPOSITORY / "tests/runtime/fixtures/text.txt", "--layers", "1", "--width", "4"]
GPT += ["--context", "8", "--batch-size", "7", "--dropout", "0.1", "--save-every", "0"]
SLEEPER = sh("sleep 999 & echo $$ $! >pids.$RANK; touch ready.$RANK; wait")


@pytest.fixture(scope="module")
def cluster(require, module_network):
    python = os.environ.get("TEST_RAY_PYTHON", "a Python with Ray in TEST_RAY_PYTHON")
    require(python)
    (host,) = module_network(1)
    nodes = [
        {"num_cpus": 4, "num_gpus": 0},
        {"num_cpus": 4, "num_gpus": 3, "resources": {"fast_disk": 1}},
    ]
    cluster = RayCluster(python, host)
    try:
        # No job may take these for its own.
        cluster.start(nodes, XLAUNCH_SEED="666", SLURM_STEP_ID="0")
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def start(cluster):
    """Starts a command beside the cluster. Whatever the test does, Ray must get all back."""
    started = []

    def start(*command, **variables):
        process = subprocess.Popen(
            [*cluster.host.through, *map(str, command)],
            env=cluster.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="surrogateescape",
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
    wait_for(lambda: cluster.free_cpus() == CPUS)


@pytest.fixture
def submit(start, xlaunch):
    return lambda *arguments, **variables: start(xlaunch, "ray", *arguments, **variables)


def finish(process, exit_code=0):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == exit_code, output + errors
    return output, errors


def sleepers():
    wait_for_files("ready.0", "ready.1")
    return [int(pid) for rank in (0, 1) for pid in Path(f"pids.{rank}").read_text().split()]


def wait_until_gone(pids, cluster):
    wait_for(lambda: not {*pids} & {*cluster.host.processes()})


def ancestors_to_actor(rank):
    """Its supervisor, the launcher's first process, and the actor."""
    pids = [rank]
    while not Path(f"/proc/{pids[-1]}/cmdline").read_bytes().startswith(b"ray::Node"):
        pids.append(int(status_fields(pids[-1])[1]))
    return pids[1:]


def test_preempted_training_ends_as_an_undisturbed_run(submit, launcher, xlaunch):
    gpt = [xlaunch.with_name("train_gpt"), *GPT]
    flags = [*TWO_NODES, "--sharding", "zero3", "--results", "out"]
    job = submit(*flags, *gpt, "--steps", "100000000")
    log = Path("out/metrics.jsonl")
    wait_for(lambda: job.poll() is not None or (log.exists() and log.stat().st_size > 0))
    job.terminate()
    output, _ = finish(job, 75)
    assert "Training on 2 x cpu with the gloo backend, zero3" in output

    steps = len(log.read_text().splitlines()) + 10
    _, errors = finish(submit(*flags, *gpt, "--steps", str(steps)))
    local = ["-n", 2, "--sharding", "zero3", *gpt, "--steps", steps, "--out", "straight"]
    assert launcher.run(*local, env={"OMP_NUM_THREADS": "1"}).returncode == 0
    assert weights_and_log("out") == weights_and_log("straight")
    assert f"resumed at step {steps - 10}" in errors
    assert f"last checkpoint: {Path.cwd()}/out/checkpoints/step-{steps:09}\n" in errors
    reported = errors.partition("last metrics: ")[2].splitlines()[0]
    assert json.loads(reported) == metrics("out")[-1]


def test_arguments_and_settings_arrive_unchanged(submit):
    words = ["--address", "x", "--help", "-n", "3", '--x="a b"', "", "$$", "it's", "a\nb\\", "é"]
    words.append(os.fsdecode(b"\xff\xfe"))
    Path("xlaunch.toml").write_text(
        '[hardware]\nprocesses = 2\n[cluster]\nnodes = 2\nmaster_addr = "elsewhere"\n'
        '[training]\nprecision = "bf16"\n[env]\nGREETING = "a \\"b\\" $c"\n'
    )
    Path("ray.py").write_text("raise SystemExit('this is not Ray')")
    script = 'printf "%s\\0" "$@" >argv.$RANK; env -0 >env.$RANK; echo $TEST_NODE; echo oh >&2'
    flags = ["--device=cpu", "--cpus_per_process", "2", "--rank-prefix"]
    output, errors = finish(submit(*flags, *sh(script), "sh", *words, XLAUNCH_SHARDING="zero1"))

    hosts = dict(line.removeprefix("[rank ").split("] ") for line in output.splitlines())
    assert hosts["0"] == hosts["1"] != hosts["2"] == hosts["3"]
    assert errors.count("] oh\n") == 4
    assert "cluster.master_addr is not used" in errors
    wanted = {"WORLD_SIZE": "4", "GREETING": 'a "b" $c', "OMP_NUM_THREADS": "2"}
    wanted |= {"XLAUNCH_PRECISION": "bf16", "XLAUNCH_SHARDING": "zero1", "XLAUNCH_SEED": "0"}
    for rank in range(4):
        assert os.fsdecode(Path(f"argv.{rank}").read_bytes()).split("\0")[:-1] == words
        entries = Path(f"env.{rank}").read_text().split("\0")[:-1]
        assert wanted.items() <= dict(entry.split("=", 1) for entry in entries).items()


def test_jobs_use_the_gpus_that_ray_gives_them(submit, xlaunch):
    driver = f'LD_LIBRARY_PATH = "{xlaunch.parents[1] / "mock_nvml"}"\nMOCK_NVML_GPUS = 3\n'
    Path("xlaunch.toml").write_text("[env]\n" + driver)
    report = 'echo "$TEST_NODE $XLAUNCH_DEVICE $CUDA_VISIBLE_DEVICES"; touch ready.$WORLD_SIZE; '
    wait = "until [ -e ready.1 ] && [ -e ready.2 ]; do sleep 0.05; done"
    jobs = [submit("-n", count, *sh(report + wait)) for count in ("1", "2")]
    one, two = (finish(job)[0].split()[:3] for job in jobs)
    assert one[:2] == two[:2] == ["node2", "cuda"]
    assert sorted([one[2], *two[2].split(",")]) == ["0", "1", "2"]


def test_a_failure_on_one_node_ends_the_job_with_its_code(submit, cluster):
    script = "echo $$ >pid.$RANK; [ $RANK = 0 ] && exec sleep 999; "
    script += "until [ -s pid.0 ]; do sleep 0.05; done; exit 7"
    _, errors = finish(submit(*TWO_NODES, "--grace-period", "0", *sh(script)), 7)
    assert errors.count("rank 1 (") == 1
    wait_until_gone([int(Path("pid.0").read_text())], cluster)


def test_sigkill_releases_everything(submit, cluster):
    job = submit(*TWO_NODES, *SLEEPER)
    pids = sleepers()
    wait_for(lambda: cluster.free_cpus() == CPUS - 2)
    job.kill()
    wait_until_gone(pids, cluster)


def test_a_lost_node_is_replaced_while_restarts_last(submit, cluster):
    job = submit(*TWO_NODES, "--max-restarts", "1", *SLEEPER)
    for _ in range(2):
        pids = sleepers()
        for rank in (0, 1):
            Path(f"ready.{rank}").unlink()
        os.kill(ancestors_to_actor(pids[2])[-1], signal.SIGKILL)
        wait_until_gone(pids, cluster)
    assert finish(job, 1)[1].count("Ray lost node 1") == 2


def test_losing_node_0_in_any_way_is_a_restart_of_the_same_job(submit, cluster):
    flags = [*TWO_NODES, "--max-restarts", "3", "--node-timeout", "5", "--grace-period", "0"]
    job = submit(*flags, *sh("echo $XLAUNCH_ATTEMPT >>attempts.$RANK; " + SLEEPER[-1]))
    for fault in ("actor", "launcher", "silence", "supervisor"):
        pids = sleepers()
        for rank in (0, 1):
            Path(f"ready.{rank}").unlink()
        supervisor, launcher, actor = ancestors_to_actor(pids[0])
        if fault == "silence":  # as when a machine vanishes, and Ray has not yet noticed
            os.kill(supervisor, signal.SIGSTOP)
            wait_for_files("ready.0", "ready.1")
            with contextlib.suppress(ProcessLookupError):
                os.kill(supervisor, signal.SIGCONT)
        else:
            victims = {"actor": actor, "launcher": launcher, "supervisor": supervisor}
            os.kill(victims[fault], signal.SIGKILL)
        wait_until_gone(pids, cluster)
    errors = job.communicate(timeout=PATIENCE)[1]
    assert job.returncode in (1, 137), errors  # whichever launcher ends first
    assert errors.count("starting again on new actors") == 3
    assert Path("attempts.0").read_text() == Path("attempts.1").read_text()
    attempts = [line.split(",") for line in Path("attempts.0").read_text().splitlines()]
    assert len({token for token, _ in attempts}) == 1
    generations = [int(generation) for _, generation in attempts]
    assert len(generations) == 4
    assert generations == sorted(set(generations))


def test_a_closed_pipe_ends_the_job_after_its_save(submit):
    # And the cluster is found unasked.
    job = submit("--device=cpu", "--grace-period=9999", *stand_ins("flood(1)"), RAY_ADDRESS="")
    assert job.stdout.readline().startswith("xxx")
    job.stdout.close()
    assert job.wait(PATIENCE) == 141
    assert Path("saved0").exists()


def test_a_job_that_nobody_reads_saves_on_any_fatal_signal(submit):
    job = submit("--device=cpu", "--grace-period=9999", *stand_ins("flood(1)"))
    read_until(job.stderr, "standard output is not being read")
    job.send_signal(signal.SIGALRM)
    assert job.wait(PATIENCE) == 75


def test_a_job_that_does_not_fit_says_why_and_can_be_interrupted(submit):
    flags = [*TWO_NODES, "--resources", "fast_disk=1"]
    impatient = submit(*flags, "--placement-timeout", "0", "true")
    patient = submit(*flags, "true")
    why = "2 node(s) with 1 CPU, 1 fast_disk each; the cluster has 1 of that size"
    assert why in finish(impatient, 1)[1]
    assert any(why in line for line in patient.stderr)
    patient.send_signal(signal.SIGINT)
    finish(patient, 130)


def test_an_address_where_no_ray_is(submit):
    _, errors = finish(submit("--address", "127.0.0.2:1", "true"), 2)
    assert "no Ray cluster at" in errors


USERS_PROGRAM = """
import sys, ray, xlaunch_ray

def attempt(*arguments):
    try:
        return xlaunch_ray.run(arguments, xlaunch=sys.argv[1], echo=False)
    except xlaunch_ray.LaunchError as error:
        return str(error)

assert "ray.init" in attempt("true")
ray.init()
assert "training.precision" in attempt("--precision", "fp64", "true")
script = '''mkdir -p out/step-9 out/step-10 out/step-11; touch out/step-{9,10}/manifest.json
printf '{"step":1,"accuracy":0.5}\\\\n{"step":2}\\\\n{"st' >out/metrics.jsonl
echo $WORLD_SIZE'''
flags = ["--device=cpu", "-n", "cpu", "--cpus-per-process=4", "--results", "out"]
result = attempt(*flags, "bash", "-c", script)
assert (result.exit_code, result.output) == (0, "1\\n"), result
assert result.metrics == {"step": 2, "accuracy": 0.5}, result
assert result.checkpoint.name == "step-10", result
# This needs every CPU, so the first call must have given its own back.
result = attempt("--nnodes", "2", "-n", "cpu", "sh", "-c", "exit 3")
assert result.exit_code == 3 and "exited with code 3" in result.errors, result
"""


def test_a_users_ray_program_can_call_it(start, cluster, xlaunch):
    Path("main.py").write_text(USERS_PROGRAM)
    program = start(cluster.python, "main.py", xlaunch, PYTHONPATH=str(REPOSITORY / "python"))
    assert finish(program)[0] == ""
