"""The record of a run on several hosts."""

import os
import time
from pathlib import Path

from jobs import wait_for, wait_for_files
from run_records import attempts, kill_all, run_ids
from several_nodes import Job, exit_codes
from statuses import status_of

# The hosts share the machine's pids, which real ones do not.
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]


def test_a_failure_on_another_node_is_recorded(network, launcher, xlaunch):
    hosts = network(2)
    job = Job(launcher, 2, "--max-restarts", 1, address=hosts[0].name)
    script = ["open:out", "train:2", "0@kill:1", "barrier", "wait:go"]
    command = ["-n", 1, xlaunch.parent / "scripted_run", *script]
    nodes = [job.start(*command, rank=n, through=host.through) for n, host in enumerate(hosts)]
    wait_for_files("at_go")
    assert status_of(launcher, "out")["state"] == "running"
    nodes[1].process.terminate()
    assert exit_codes(nodes) == [143, 143]
    failed, stopped = (attempt["end"] for attempt in attempts("launcher"))
    assert (failed["state"], failed["exit_code"]) == ("failed", 137)
    assert "rank 1 (node2" in failed["failure"]
    assert (stopped["state"], stopped["exit_code"]) == ("stopped", 143)
    assert [host["name"] for host in attempts("rank0")[1]["hosts"]] == ["node1", "node2"]
    assert len(set(run_ids())) == 1
    assert status_of(launcher, "out")["state"] == "stopped"


def test_another_host_goes_by_the_heartbeat(network, launcher, xlaunch):
    first, second = network(2)
    script = ["open:out", "train:2", "wait:go"]
    launcher.start("-n", 1, xlaunch.parent / "scripted_run", *script, through=first.through)
    files = [Path("out/attempts/1", name) for name in ("rank0.json", "launcher.json")]
    wait_for_files("at_go", *files)

    def state():
        return status_of(launcher, "out", through=[*second.through, *OWN_PIDS])["state"]

    def age_files():
        for file in files:
            os.utime(file, (time.time() - 31,) * 2)

    # In the middle of one long step, both writers renew theirs.
    age_files()
    wait_for(lambda: all(file.stat().st_mtime > time.time() - 30 for file in files))
    assert state() == "running"
    kill_all(launcher)
    for file in files:
        file.touch()
    assert (status_of(launcher, "out")["state"], state()) == ("failed", "running")
    age_files()
    assert state() == "failed"
