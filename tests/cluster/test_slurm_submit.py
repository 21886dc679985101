"""What `xlaunch slurm` asks of a real SLURM, and what reaches the nodes."""

import contextlib
import json
import re
from pathlib import Path

from jobs import python, sh, wait_for_files
from slurm_cluster import finish, log

HELD = "--directive=hold"
NASTY = "a b 'c' \"d\" \\e $HOME $(touch ran) `touch ran` %j #f; é"
REPORT = python("""
import json, os, sys
with open(f"rank-{os.environ['RANK']}.json", "w") as file:
    json.dump({"argv": sys.argv[1:], "host": os.uname().nodename, **os.environ}, file)
print("reported")
""")


def reports():
    return [json.loads(file.read_text()) for file in sorted(Path().glob("rank-*.json"))]


def test_slurm_gets_the_settings_whatever_its_variables_say(slurm, xlaunch):
    Path("xlaunch.toml").write_text("""
        [slurm]
        partition = "urgent"
        time = "1-2"
        memory = 100
        directives = ["--hold", "--nodelist=node1,node2", "nice 5"]
        [cluster]
        nodes = 2
    """)
    flags = ["--account", "lab", "--device", "cuda", "-n", 2, "--job-name", NASTY, "true"]
    rivals = {"SBATCH_PARTITION": "main", "SBATCH_TIMELIMIT": "5", "SBATCH_NO_REQUEUE": "1"}
    script = slurm.run(xlaunch, "slurm", "--dry-run", *flags).stdout
    assert slurm.run("squeue", "-h").stdout == ""
    expected = {
        "JobName": NASTY,
        "Partition": "urgent",
        "Account": "lab",
        "TimeLimit": "1-02:00:00",
        "MinMemoryNode": "100M",
        "NumTasks": "2",
        "CPUs/Task": "2",
        "TresPerNode": "gres:gpu:2",
        "ReqNodeList": "node[1-2]",
        "Nice": "5",
        "Requeue": "1",
    }
    for job in (
        slurm.run(xlaunch, "slurm", *flags, env=rivals).stdout.strip(),
        slurm.run("sbatch", "--parsable", input=script).stdout.strip(),
    ):
        assert {name: slurm.field(job, name) for name in expected} == expected


def test_text_stays_text_and_every_rank_finds_its_place(slurm, xlaunch, monkeypatch):
    folder = Path(NASTY.replace("\\", "")).resolve()
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("xlaunch.toml").write_text(f"env.NOTE = {json.dumps(NASTY + '\n')}")
    words = [NASTY, "", "$$", "--help", "-n", "x\r\n#SBATCH --hold\n", "\\'\t", "*", "\udcff"]
    flags = ["--nnodes", 2, "-n", 2, "--cpus-per-task", 3, "--role", NASTY, "--wait"]
    flags += ["--setup", "export A=1,2", "--setup", "export B=$A"]
    output = slurm.run(xlaunch, "slurm", *flags, *REPORT, *words, errors="replace").stdout
    assert output.count("reported\n") == 4

    ranks = reports()
    assert [rank["host"] for rank in ranks] == ["node1", "node1", "node2", "node2"]
    for rank in ranks:
        assert rank["argv"] == words
        assert (rank["NOTE"], rank["ROLE_NAME"], rank["B"]) == (NASTY + "\n", NASTY, "1,2")
        assert (rank["WORLD_SIZE"], rank["SLURM_CPUS_ON_NODE"]) == ("4", "3")
    assert not Path("ran").exists()


def test_a_queued_job_keeps_its_settings_and_notices_a_new_program(slurm, xlaunch):
    Path("xlaunch.toml").write_text('training = {precision = "bf16", seed = 1}')
    Path("train").write_text("#!/bin/sh\necho $XLAUNCH_PRECISION $XLAUNCH_SEED $XLAUNCH_SHARDING\n")
    Path("train").chmod(0o755)
    same = slurm.run(xlaunch, "slurm", "--wait", "./train").stdout
    assert same == "bf16 1 ddp\n"

    variables = {"XLAUNCH_SEED": "2", "XLAUNCH_CONFIG": "xlaunch.toml"}
    job = slurm.run(xlaunch, "slurm", HELD, "./train", env=variables).stdout.strip()
    Path("xlaunch.toml").write_text('training = {precision = "fp16", sharding = "zero3"}')
    Path("train").write_text(Path("train").read_text() + "echo new\n")
    slurm.run("scontrol", "release", job)
    assert slurm.wait_for_end(job) == "COMPLETED"
    assert "./train has changed since the job was submitted" in log(job)
    assert log(job).endswith("bf16 2 ddp\nnew\n")


def test_wait_returns_the_exit_code(slurm, xlaunch):
    failing = slurm.start(xlaunch, "slurm", "--wait", "--nnodes", 2, *sh("exit $((RANK * 7))"))
    bad_setup = slurm.start(xlaunch, "slurm", "--wait", "--setup", "(exit 9)", "touch", "ran")
    cancelled = slurm.start(xlaunch, "slurm", "--wait", HELD, "true")
    slurm.run("scancel", re.search(r"job (\d+)", cancelled.stderr.readline())[1])

    code, output = finish(failing)
    assert (code, "rank 1 (node2" in output) == (7, True), output
    code, output = finish(bad_setup)
    assert (code, "the set-up failed" in output) == (9, True), output
    assert not Path("ran").exists()
    code, output = finish(cancelled)
    assert (code, "CANCELLED" in output) == (1, True), output


def test_a_failure_restarts_every_node_within_the_job(slurm, xlaunch):
    work = sh("test $RANK$TORCHELASTIC_RESTART_COUNT != 10 && echo ran $TORCHELASTIC_RESTART_COUNT")
    output = slurm.run(xlaunch, "slurm", "--wait", "--nnodes", 2, "--max-restarts", 1, *work).stdout
    assert output.count("ran 1\n") == 2
    assert output.count("rank 1 (node2") == 1


def test_the_launchers_share_a_secret_that_is_written_nowhere(slurm, xlaunch):
    work = sh("touch started-$RANK; sleep 600")
    job = slurm.run(xlaunch, "slurm", "--nnodes", 2, "--setup", "set -x; env", *work).stdout.strip()
    wait_for_files("started-0", "started-1")
    written = log(job) + slurm.run("scontrol", "write", "batch_script", job, "-").stdout
    secrets = []
    for pid in (pid for host in slurm.hosts for pid in host.processes()):
        with contextlib.suppress(OSError):
            written += Path(f"/proc/{pid}/cmdline").read_text()
            if Path(f"/proc/{pid}/comm").read_text() == "xlaunch\n":
                secrets += re.findall(r"JOB_SECRET=(\w*)", Path(f"/proc/{pid}/environ").read_text())
    first, second = secrets
    assert (first, len(first)) == (second, 64)
    assert first not in written


def test_slurms_refusal_is_passed_on(slurm, xlaunch):
    result = slurm.run(xlaunch, "slurm", "--partition", "nowhere", "true", check=False)
    assert result.returncode == 2
    assert "invalid partition" in result.stderr


def test_a_job_submitted_by_a_worker_inherits_nothing_of_its_parent(slurm, xlaunch):
    Path("xlaunch.toml").write_text("training.seed = 5")
    parent = ["--seed", 9, "--cpus-per-task", 3, "--gpus-per-node", 1, "-n", 1, "--device", "cpu"]
    child = [xlaunch, "slurm", "--nnodes", 2, *REPORT]
    output = slurm.run(xlaunch, "slurm", "--wait", *parent, *child).stdout
    job = re.search(r"submitted job (\d+)", output)[1]
    assert slurm.wait_for_end(job) == "COMPLETED", log(job)
    ranks = reports()
    assert [(rank["WORLD_SIZE"], rank["XLAUNCH_SEED"]) for rank in ranks] == [("2", "5")] * 2
    for rank in ranks:
        assert not {"SLURM_CPUS_PER_TASK", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"} & set(rank)
        assert rank.get("GLOO_SOCKET_IFNAME") != "lo"
