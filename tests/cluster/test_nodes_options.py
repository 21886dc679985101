"""What the launchers of a job without etcd tell their ranks, and how long they wait."""

import os
import signal
from pathlib import Path

import pytest
from jobs import sh, until_exists, wait_for_files
from several_nodes import Job, exit_codes

FAILS_ONCE = sh(
    "echo $XLAUNCH_ATTEMPT >>attempts$RANK; touch ready$RANK; "
    + until_exists("ready0", "ready1")
    + "[ $TORCHELASTIC_RESTART_COUNT = 1 ]"
)


def test_each_start_has_the_jobs_token_and_a_higher_generation(launcher):
    for _ in range(2):
        nodes = Job(launcher, 2, "--max-restarts", 1).start_each(FAILS_ONCE, FAILS_ONCE)
        assert exit_codes(nodes) == [0, 0]
        for rank in (0, 1):
            Path(f"ready{rank}").unlink()
    assert Path("attempts0").read_text() == Path("attempts1").read_text()
    attempts = [line.split(",") for line in Path("attempts0").read_text().splitlines()]
    tokens, generations = zip(*attempts, strict=True)
    assert tokens[0] == tokens[1] != tokens[2] == tokens[3]
    assert int(generations[0]) < int(generations[1])


def test_a_job_that_a_rank_launches_has_a_token_of_its_own(launcher):
    of_a_rank = {"XLAUNCH_ATTEMPT": "outer,5", "XLAUNCH_STATUS_FILE": "/dev/null"}
    job = Job(launcher, 2)
    nodes = [job.start(*sh("echo $XLAUNCH_ATTEMPT"), rank=n, env=of_a_rank) for n in (0, 1)]
    assert exit_codes(nodes) == [0, 0]
    assert ",0\n" in nodes[0].text
    assert "outer" not in nodes[0].text


def test_master_addr_is_node_0s_local_addr(launcher):
    job = Job(launcher, 2, "--rdzv-backend=c10d")
    nodes = [
        job.start(
            f"--rdzv-conf=is_host={1 - n}",
            f"--local-addr=127.0.0.{n + 5}",
            *sh("echo $MASTER_ADDR"),
        )
        for n in (0, 1)
    ]
    assert exit_codes(nodes) == [0, 0]
    assert all("127.0.0.5\n" in node.text for node in nodes)


@pytest.mark.parametrize(
    ("conf", "silence"),
    [
        ("keep_alive_interval=1,keep_alive_max_attempt=2,read_timeout=3", "3 s (read_timeout)"),
        ("keep_alive_interval=1,keep_alive_max_attempt=2,heartbeat_timeout=3", "3 s (--node-t"),
    ],
)
def test_torchruns_time_outs_lengthen_the_wait_for_node_0(launcher, conf, silence):
    job = Job(launcher, 2, f"--rdzv-conf={conf}")
    unwanted = job.flags.index("--node-timeout")
    del job.flags[unwanted : unwanted + 2]
    work = sh("touch ready$RANK; " + until_exists("never"))
    first, second = job.start_each(work, work)
    wait_for_files("ready0", "ready1")
    os.kill(launcher.supervisor_of(first.process), signal.SIGSTOP)
    assert exit_codes([second]) == [1]
    assert f"nothing was heard from it for {silence}" in second.text
