"""A job that outlives node 0, on a real etcd."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from etcd_job import SHORT, EtcdJob, assert_follows, finish
from etcd_server import Etcd
from jobs import wait_for, wait_for_state
from several_nodes import exit_codes


@pytest.fixture
def etcd(servers_dir):
    with Etcd(servers_dir, "etcd") as etcd:
        yield etcd


def test_it_outlives_two_coordinators_and_keeps_its_restart_count(launcher, etcd):
    job = EtcdJob(launcher, etcd, "1:3", "--max-restarts", 1)
    job.start(3)
    Path("fail").touch()
    start = job.next_start(3)
    for size in (2, 1):
        start.nodes[0].process.kill()
        start, before = job.next_start(size), start
        assert_follows(start, before)
        assert start.restarts == 1
        before.wait_until_gone(*range(size + 1))
    assert len(job.starts()) == 4, "the new coordinator waits for the other survivor"
    Path("fail").touch()
    assert exit_codes(start.nodes) == [9]


def test_sigterm_to_node_0_saves_and_the_others_go_on(launcher, etcd):
    job = EtcdJob(launcher, etcd, "2:3")
    first = job.start(3)
    first.nodes[0].process.terminate()
    assert exit_codes(first.nodes[:1]) == [75]
    second = job.next_start(2)
    assert_follows(second, first)
    assert "was lost" not in job.text
    finish(second.nodes)


def test_a_job_of_fixed_size_waits_for_a_replacement_while_restarts_last(launcher, etcd):
    job = EtcdJob(launcher, etcd, 3, "--max-restarts", 1)
    first = job.start(3)
    first.nodes[0].process.kill()
    wait_for(lambda: "waiting for 1 more node" in job.text.partition("restart 1 of 1")[2])
    job.add()
    second = job.next_start(3)
    assert_follows(second, first)
    assert second.restarts == 1
    second.nodes[0].process.kill()
    assert exit_codes(second.nodes[1:]) == [1, 1]
    assert all("--max-restarts allows no further start" in node.text for node in second.nodes[1:])


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_deposed_coordinator_that_wakes_starts_nothing_and_fails(launcher, etcd, has_ended):
    job = EtcdJob(launcher, etcd, "1:2", *SHORT)
    first = job.start(2)
    deposed, survivor = first.nodes
    job.freeze(deposed)
    assert_follows(job.next_start(1), first)
    if has_ended:  # and so has the deposed node's rank, with 0
        finish([survivor])
    job.thaw(deposed)
    assert exit_codes([deposed]) == [1]
    assert "this node is node 0 no longer: its lease in etcd expired" in deposed.text
    first.wait_until_gone(0)
    finish([survivor])
    assert len(job.starts()) == 2


def test_a_success_that_could_not_be_recorded_is_not_reported(launcher, etcd):
    job = EtcdJob(launcher, etcd, 2, "--rdzv-conf=close_timeout=0.1")
    start = job.start(2)
    etcd.kill()
    Path("go").touch()
    start.wait_until_gone(0, 1)
    for node in start.nodes:
        node.wait_to_say("waiting for etcd")
    start.nodes[1].process.terminate()
    assert exit_codes(start.nodes) == [1, 1]
    assert job.text.count("has not recorded that") == 2


def lose_the_last_message(job, start):
    """Node 0 records the job's success, and node 1 hears no more from it."""
    first, second = start.nodes
    job.etcd.kill()
    Path("go").touch()
    start.wait_until_gone(0, 1)
    second.wait_to_say("waiting for etcd")
    job.freeze(second)
    first.wait_to_say("waiting for etcd")
    # Node 0 drops a silent node, and so owes it no message.
    wait_for(lambda: not has_connection(job.launcher.supervisor_of(first.process)))
    job.etcd.start()
    assert exit_codes([first]) == [0]


def has_connection(pid):
    """Whether the process has an established TCP connection."""
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        sockets.add(os.path.realpath(link).rpartition("[")[2].rstrip("]"))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return any(row[3] == "01" and row[9] in sockets for row in rows)


@pytest.mark.parametrize("is_launched_again", [False, True])
def test_a_node_that_misses_the_end_learns_it_from_etcd(launcher, etcd, is_launched_again):
    job = EtcdJob(launcher, etcd, "1:2", "--node-timeout", 8)
    first = job.start(2)
    lose_the_last_message(job, first)
    if is_launched_again:
        Path("go").unlink()
        second = job.start(2)
        assert second.token != first.token
    job.thaw(first.nodes[1])
    assert exit_codes(first.nodes[1:]) == [0]
    assert "etcd says that the job has ended, with code 0" in first.nodes[1].text
    assert len(job.starts()) == 1 + is_launched_again


def test_an_id_serves_again_however_its_job_ended(launcher, etcd):
    job = EtcdJob(launcher, etcd, 2, "--max-restarts", 1)
    preempted = job.start(2)
    preempted.nodes[0].process.terminate()
    assert exit_codes(preempted.nodes) == [75, 75]

    job.flags += SHORT
    assert job.start(2).token != preempted.token
    Path("fail").touch()
    killed = job.next_start(2)
    for node in killed.nodes:
        job.freeze(node)  # so that neither sees the other die
    launcher.close()

    again = job.start(2)
    assert_follows(again, killed)
    assert (killed.restarts, again.restarts) == (1, 0)
    finish(again.nodes)


@pytest.mark.parametrize("outage", ["pause", "restart", "wipe"])
def test_ranks_run_on_while_etcd_is_down(launcher, etcd, outage):
    job = EtcdJob(launcher, etcd, "1:2", *SHORT, "--rdzv-conf=read_timeout=5")
    first = job.start(2)
    (etcd.pause if outage == "pause" else etcd.kill)()  # a pause outlasts the lease
    for node in first.nodes:
        node.wait_to_say(f"waiting for etcd at {etcd.endpoint}")
    if outage == "wipe":
        shutil.rmtree(etcd.folder / "data")
    (etcd.resume if outage == "pause" else etcd.start)()
    for node in first.nodes:
        node.wait_to_say("answers again")
    wait_for(lambda: etcd.value("/xlaunch/job/job"))
    assert len(job.starts()) == 1
    first.nodes[0].process.kill()
    second = job.next_start(1)
    assert_follows(second, first)
    finish(second.nodes)


def test_an_election_and_a_restart_wait_for_etcd(launcher, etcd):
    job = EtcdJob(launcher, etcd, "1:3", "--max-restarts", 1)
    first = job.start(3)
    etcd.kill()
    Path("fail").touch()
    first.nodes[0].wait_to_say("restart 1 of 1")
    first.nodes[0].wait_to_say("waiting for etcd")
    assert len(job.starts()) == 1
    etcd.start()
    second = job.next_start(3)
    etcd.kill()
    second.nodes[0].process.kill()
    second.wait_until_gone(0, 1, 2)
    etcd.start()
    finish(job.next_start(2).nodes)


def test_ctrl_z_on_node_0_keeps_its_lease(launcher, etcd):
    job = EtcdJob(launcher, etcd, "1:2", *SHORT)
    start = job.start(2)
    (held,) = etcd.control("get", "/xlaunch/job/coordinator")["kvs"]
    start.nodes[0].process.send_signal(signal.SIGTSTP)
    wait_for_state("T", *start.pids)
    outlasting = etcd.control("lease", "grant", "6")["ID"]
    wait_for(lambda: etcd.control("lease", "timetolive", f"{outlasting:x}")["ttl"] < 0)
    assert etcd.control("get", "/xlaunch/job/coordinator")["kvs"] == [held]
    start.nodes[0].process.send_signal(signal.SIGCONT)
    finish(start.nodes)
    assert len(job.starts()) == 1


def test_the_secret_is_checked_and_stays_out_of_etcd(launcher, etcd):
    job = EtcdJob(launcher, etcd, 2, "--rdzv-conf=etcd_prefix=/team/,protocol=http")
    first = job.add(XLAUNCH_JOB_SECRET="the-right-one")
    first.wait_to_say("waiting for 1 more node")
    stranger = job.add(XLAUNCH_JOB_SECRET="another")
    assert exit_codes([stranger]) == [2]
    assert "the job's secret differs" in stranger.text
    finish([first, job.add(XLAUNCH_JOB_SECRET="the-right-one")])
    assert etcd.value("/team/job/job")
    assert not etcd.value("/xlaunch/job/job")
    for file in (etcd.folder / "data/member/snap").iterdir():
        assert b"the-right-one" not in file.read_bytes()


def test_without_an_answer_from_etcd_it_gives_up_or_can_be_stopped(launcher, etcd):
    job = EtcdJob(launcher, etcd, 2)
    etcd.control("put", "/xlaunch/job/job", "something else")
    foreign = job.add()
    foreign.wait_to_say("its key /xlaunch/job/job is not one of xlaunch's")
    etcd.pause()
    foreign.process.terminate()
    assert exit_codes([foreign]) == [143]
    etcd.kill()
    impatient = job.add("--join-timeout", 2)
    assert exit_codes([impatient]) == [1]
    assert f"through etcd at {etcd.endpoint} (Connection refused) within 2 s" in impatient.text


def test_a_wrong_port_and_a_login_are_named(launcher, etcd):
    job = EtcdJob(launcher, etcd, 2)
    peer_port = etcd.peer_urls[etcd.name].removeprefix("http://")
    job.add(f"--rdzv-endpoint={peer_port}").wait_to_say("it is not the client port of etcd")
    etcd.control("user", "add", "root:password")
    etcd.control("user", "grant-role", "root", "root")
    etcd.etcdctl("auth", "enable").check_returncode()
    job.add().wait_to_say("it wants a login")
