"""The agreement between the launchers of a job with a fixed number of nodes."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest
from jobs import PROGRAMS, free_port, python, sh, stand_ins, until_exists, wait_for, wait_for_files
from several_nodes import GPT, ONE_THREAD, Job, Node, exit_codes, logged, weights

HOST = socket.gethostname()
PLACE = sh("echo $RANK $LOCAL_RANK $GROUP_RANK $WORLD_SIZE $GROUP_WORLD_SIZE $MASTER_PORT > r$RANK")
STAY = sh("touch ready$RANK; exec sleep 999")


def places():
    return [file.read_text().split() for file in sorted(Path().glob("r[0-9]"))]


def test_nodes_start_in_any_order_with_any_process_counts(launcher):
    job = Job(launcher, 3)
    last = job.start("-n", 1, *PLACE, rank=2)
    last.wait_to_say(f"waiting for node 0 at 127.0.0.1:{job.port} (127.0.0.1: Connection refused)")
    first = job.start("-n", 2, *PLACE, rank=0)
    for node in (first, last):
        node.wait_to_say("waiting for node 1 to join")
    assert places() == []
    assert exit_codes([first, job.start("-n", 3, *PLACE, rank=1), last]) == [0, 0, 0]
    expected = ["0 0 0", "1 1 0", "2 0 1", "3 1 1", "4 2 1", "5 0 2"]
    assert places() == [f"{place} 6 3 {job.port}".split() for place in expected]


def test_nodes_that_never_come_are_named(launcher):
    job = Job(launcher, 6, "--rdzv-conf", "join_timeout=9999")
    nodes = [job.start("true", rank=rank) for rank in (0, 2)]
    nodes[1].wait_to_say("waiting for nodes 1, 3-5 to join")
    nodes[0].process.terminate()
    assert exit_codes(nodes) == [143, 143]

    for rank, words in enumerate(["gave up waiting for node 1", "node 0 did not answer"]):
        alone = Job(launcher, 2, "--join-timeout", 0.2).start("true", rank=rank)
        assert alone.finish() == 1
        assert words in alone.text


def test_kubeflows_variables_and_c10d_number_the_nodes(launcher):
    port = free_port()
    variables = {"PET_NNODES": "3", "PET_RDZV_BACKEND": "c10d", "PET_RDZV_ID": "job"}
    variables |= {"PET_RDZV_ENDPOINT": f"localhost:{port}", "PET_NPROC_PER_NODE": "2"}
    assert exit_codes([Node(launcher, PLACE, env=variables) for _ in range(3)]) == [0, 0, 0]
    store_port = places()[0][-1]
    assert store_port != str(port)
    assert places() == [f"{r} {r % 2} {r // 2} 6 3 {store_port}".split() for r in range(6)]


def test_every_node_gives_the_same_root_cause(launcher):
    fail = sh(until_exists("ready0", "ready1", "ready3") + "echo $$ > pid; echo no data; exit 7")
    nodes = Job(launcher, 3).start_each(["-n", 2, *STAY], fail, STAY)
    assert exit_codes(nodes) == [7, 7, 7]
    assert nodes[0].text == nodes[2].text == nodes[1].text.removeprefix("no data\n")
    assert nodes[0].text.split() == (
        f"xlaunch: rank 2 ({HOST}, pid {int(Path('pid').read_text())}) exited with code 7; "
        "3 other ranks were stopped. Its last lines: no data"
    ).split(" ")
    assert launcher.living() == []


def test_a_rank_that_lost_its_peer_is_not_blamed_though_it_died_first(launcher):
    bereaved = stand_ins("after('ready1'); enter(); ready(); lose_peer()")
    culprit = "signal.signal(15, signal.SIG_IGN); ready(); after_state(0, None); "
    culprit += "put(failure_time=time.time_ns()); os._exit(7)"
    nodes = Job(launcher, 2).start_each(bereaved, stand_ins(culprit))
    assert exit_codes(nodes) == [7, 7]
    assert all(node.text.startswith("xlaunch: rank 1 ") for node in nodes)


@pytest.mark.parametrize(
    ("seconds", "code", "words"), [(0.2, 7, "exited with code 7"), (999, 1, "reported an error")]
)
@pytest.mark.parametrize("count", [1, 2])
def test_the_first_to_fail_gets_a_while_to_exit(launcher, count, seconds, code, words):
    first, second = f"fail_slowly({seconds})", "after('ready0'); ready(); os._exit(5)"
    commands = [stand_ins(first, second)] if count == 1 else [stand_ins(first), stand_ins(second)]
    nodes = Job(launcher, count).start_each(*commands)
    assert exit_codes(nodes) == [code] * count
    assert all(re.match(rf"xlaunch: rank 0 \(.*\) {words}", node.text) for node in nodes)


def test_a_finished_node_waits_and_restarts_with_the_rest(launcher):
    note = "echo $TORCHELASTIC_RESTART_COUNT >> starts$RANK; "
    flaky = sh(
        note
        + "until grep -qs $TORCHELASTIC_RESTART_COUNT starts0; do sleep 0.01; done; "
        + "[ $TORCHELASTIC_RESTART_COUNT = 2 ]"
    )
    nodes = Job(launcher, 2, "--max-restarts", 2).start_each(sh(note), flaky)
    assert exit_codes(nodes) == [0, 0]
    assert Path("starts0").read_text() == Path("starts1").read_text() == "0\n1\n2\n"
    assert all("restart 2 of 2" in node.text for node in nodes)

    nodes = Job(launcher, 2, "--max-restarts", 1, "--report-once").start_each(["true"], ["false"])
    assert exit_codes(nodes) == [1, 1]
    assert [node.text.count("exited with code 1") for node in nodes] == [2, 0]


def test_a_frozen_rank_is_named_on_the_node_that_waits_for_it(launcher):
    job = Job(launcher, 2, "--hang-timeout", 0.5)
    waiter = stand_ins("after_state(1, 'T'); enter(); stay()")
    nodes = job.start_each(waiter, stand_ins("attach(); freeze()"))
    assert exit_codes(nodes) == [124, 124]
    story = f"rank 0 waits in all_reduce #812 at step 203; rank 1 ({HOST}, "
    story += f"pid {Path('pid1').read_text()}) has not arrived and is stopped."
    for node in nodes:
        assert f"the job has hung: after 0.5 s, {story}" in node.text


def test_a_stall_is_warned_of_on_every_node(launcher):
    waiter = stand_ins("after('ready1'); enter(); after('go')")
    late = stand_ins("attach(); ready(); after('go')")
    nodes = Job(launcher, 2, "--hang-warning", 0.1).start_each(waiter, late)
    for node in nodes:
        node.wait_to_say(
            "warning: after 0.1 s, rank 0 waits in all_reduce #812 at step 203; rank 1"
        )
    Path("go").touch()
    assert exit_codes(nodes) == [0, 0]


def test_a_rank_that_exits_0_early_on_another_node_is_the_cause(launcher):
    waiter = stand_ins("after_state(1, None); enter(); lose_peer()")
    nodes = Job(launcher, 2).start_each(waiter, stand_ins("attach(); ready()"))
    assert exit_codes(nodes) == [124, 124]
    assert all(re.match(r"xlaunch: rank 1 .* exited with code 0 at", node.text) for node in nodes)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_preempting_one_node_saves_and_ends_all(launcher, number):
    nodes = Job(launcher, 2, "--max-restarts", 3).start_each(*[stand_ins("train()")] * 2)
    wait_for_files("ready0", "ready1")
    nodes[1].process.send_signal(number)
    assert exit_codes(nodes) == [75, 75]
    assert all(node.text.endswith("with its state saved at step 203.\n") for node in nodes)
    assert list(Path().glob("aborted*")) == []


def test_a_failure_elsewhere_is_no_reason_to_save(launcher):
    nodes = Job(launcher, 2).start_each(stand_ins("train()"), sh(until_exists("ready0") + "exit 3"))
    assert exit_codes(nodes) == [3, 3]
    assert Path("aborted0").exists()


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(
    ("number", "code", "words"),
    [(signal.SIGKILL, 1, "was lost: its connection closed"), (signal.SIGTERM, 143, "got SIGTERM")],
)
def test_a_launcher_that_goes_is_named(launcher, victim, number, code, words):
    nodes = Job(launcher, 3).start_each(STAY, STAY, STAY)
    wait_for_files("ready0", "ready1", "ready2")
    nodes.pop(victim).process.send_signal(number)
    assert exit_codes(nodes) == [code, code]
    assert all(f"node {victim} ({HOST}) {words}" in node.text for node in nodes)
    wait_for(lambda: launcher.living() == [])


def test_with_restarts_left_a_lost_node_may_come_back(launcher):
    job = Job(launcher, 2, "--max-restarts", 1)
    once = sh("touch ready$RANK; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || exec sleep 999")
    first, second = job.start_each(once, once)
    wait_for_files("ready0", "ready1")
    second.process.kill()
    first.wait_to_say("restart 1 of 1")
    assert exit_codes([first, job.start(*once, rank=1)]) == [0, 0]


@pytest.mark.parametrize("broken", [0, 1])
def test_a_node_that_cannot_start_its_ranks_tells_the_others(launcher, broken):
    Path("script").write_text("no first line")
    Path("script").chmod(0o755)
    nodes = Job(launcher, 2).start_each(*[["./script"] if n == broken else STAY for n in (0, 1)])
    assert exit_codes(nodes) == [126, 126]
    assert f'node {broken} ({HOST}) gave up: cannot run "./script"' in nodes[1 - broken].text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--precision", "bf16"], 'training.precision is "bf16" there and "fp32" on node 0'),
        (["--seed", 3], 'training.seed is "3"'),
        (["--nnodes", 3], '--nnodes is "3" there and "2" on node 0'),
        (["--max-restarts", 1], "recovery.max_restarts"),
    ],
)
def test_differing_settings_are_refused_on_both_nodes(launcher, flags, words):
    nodes = Job(launcher, 2).start_each(PLACE, [*flags, *PLACE])
    assert exit_codes(nodes) == [2, 2]
    assert all(words in node.text for node in nodes)
    assert places() == []


def test_nodes_may_keep_compiled_programs_in_different_folders(launcher):
    nodes = Job(launcher, 2).start_each(
        ["--xla-cache", "one", *PLACE], ["--xla-cache", "two", *PLACE]
    )
    assert exit_codes(nodes) == [0, 0]


def test_rank_0_takes_over_the_port_and_a_second_job_cannot(launcher):
    job = Job(launcher, 2)
    serve = f"import socket; server = socket.create_server(('127.0.0.1', {job.port})); "
    nodes = job.start_each(STAY, python(serve + "open('served', 'w')"))
    wait_for_files("served")
    rival = job.start("true", rank=0)
    assert rival.finish() == 2
    assert "another xlaunch job has it" in rival.text
    assert [node.process.poll() for node in nodes] == [None, None]


def test_train_gpt_survives_a_killed_rank_on_hosts_named_127_0_1_1(network, launcher, xlaunch):
    hosts = network(2, own_name_is_loopback=True)
    gpt = [xlaunch.parent / "train_gpt", *GPT, "--save-every", 10]
    job = Job(launcher, 2, "--max-restarts", 1, address="node1", port=29500)
    nodes = [
        job.start(
            *gpt, "--steps", 10**6, "--out", "out", rank=n, through=host.through, env=ONE_THREAD
        )
        for n, host in enumerate(hosts)
    ]
    wait_for(lambda: any(Path("out/checkpoints").glob("step-*[0-9]")))
    os.kill(launcher.ranks()[1], signal.SIGKILL)
    nodes[0].wait_to_say("resumed at step")
    nodes[1].process.terminate()
    assert exit_codes(nodes) == [75, 75]
    assert all(re.search(r"rank 1 \(node2, .* by SIGKILL", node.text) for node in nodes)

    gpt += ["--steps", len(logged()) + 5, "--out"]
    for out in ("out", "straight"):
        assert launcher.run("-n", 2, "--backend", "gloo", *gpt, out, env=ONE_THREAD).returncode == 0
    assert weights("out") == weights("straight")


def test_pytorchs_own_gloo_gets_a_reachable_address(network, launcher):
    hosts = network(2, own_name_is_loopback=True)
    job = Job(launcher, 2, "--rdzv-backend", "c10d", address="node1", port=29400)
    command = [sys.executable, PROGRAMS / "all_reduce.py"]
    nodes = [job.start(*command, through=host.through) for host in hosts]
    assert exit_codes(nodes) == [0, 0]
    assert "rank 1 of 2: 3\n" in nodes[1].text


def test_a_partition_ends_in_a_named_error_on_both_sides(network, launcher):
    hosts = network(2)
    job = Job(launcher, 2, "--node-timeout", 4, address="node1", port=29500)
    nodes = [job.start(*STAY, rank=rank, through=hosts[rank].through) for rank in (0, 1)]
    wait_for_files("ready0", "ready1")
    hosts[1].cut()
    assert exit_codes(nodes) == [1, 1]
    assert "node 1 (node2) was lost: nothing was heard from it for 4 s" in nodes[0].text
    assert "node 0 (node1) was lost: nothing was heard from it for 4 s" in nodes[1].text
    assert launcher.living() == []
