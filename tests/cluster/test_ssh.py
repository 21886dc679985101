"""`xlaunch run --hosts` over a real sshd, on two hosts whose own names resolve to 127.0.1.1."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import (
    PATIENCE,
    break_polling,
    python,
    read_until,
    sh,
    stand_ins,
    until_exists,
    wait_for,
    wait_for_files,
    wait_for_state,
)
from several_nodes import GPT, NEVER, ONE_THREAD, Node, logged, weights

SSHD = "/usr/sbin/sshd"
STAY = sh("sleep 999 & : >ready$RANK; wait")  # a `touch` would be one more process to count


class Site:
    def __init__(self, hosts, folder):
        self.hosts = hosts
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known").write_text("* " + (folder / "host.pub").read_text())
        (folder / "ssh").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known\nKexAlgorithms curve25519-sha256\n"
        )
        (folder / "sshd").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\n"
            f"PidFile none\nUsePAM no\nPermitUserRC no\nSetEnv HOME={folder}\n"
        )
        self.flags = ["--ssh-command", f"ssh -F {folder}/ssh", "--export", "JOB_MARK"]
        self.flags += ["--grace-period", NEVER, "--join-timeout", NEVER]
        for host in hosts:
            host.run("mkdir", "/run/sshd")
            host.start(SSHD, "-D", "-f", folder / "sshd", "-E", folder / f"{host.name}.log")
            wait_for(lambda host=host: ":22 " in host.run("ss", "-ltn").stdout)


@pytest.fixture(scope="module")
def site(module_network, require, tmp_path_factory):
    require(SSHD, "ssh", "ssh-keygen", "ss")
    return Site(module_network(2, own_name_is_loopback=True), tmp_path_factory.mktemp("ssh"))


@pytest.fixture
def start(site, launcher):
    """Starts the first launcher on node1."""

    def start(*arguments, hosts="node1,node2", **options):
        flags = [*site.flags, *(["--hosts", hosts] if hosts else [])]
        return Node(launcher, [*flags, *arguments], through=site.hosts[0].through, **options)

    return start


def test_train_gpt_gives_the_result_of_an_undisturbed_run(start, launcher, xlaunch):
    gpt = [xlaunch.parent / "train_gpt", *GPT, "--dropout", 0.1]
    job = start(*gpt, "--steps", 10**6, "--out", "out", env=ONE_THREAD)
    wait_for(lambda: len(logged()) > 5 or job.process.poll() is not None)
    job.process.terminate()
    assert job.finish() == 75, job.text
    assert job.text.count("the job was preempted") == 1

    gpt += ["--steps", len(logged()) + 30, "--out"]
    job = start(*gpt, "out", env=ONE_THREAD)
    assert job.finish() == 0, job.text
    assert "resumed at step" in job.text
    straight = launcher.run("-n", 2, "--backend", "gloo", *gpt, "straight", env=ONE_THREAD)
    assert straight.returncode == 0
    assert weights("out") == weights("straight")


def test_the_script_of_a_pbs_job_starts_its_nodes(start):
    Path("nodes").write_text("node1\nnode1\nnode2\nnode2\n")
    job_script = {"PBS_JOBID": "7.server", "PBS_NODEFILE": "nodes", "PBS_TASKNUM": "1"}
    job = start(*sh("echo $(hostname) $RANK/$WORLD_SIZE"), hosts=None, env=job_script)
    assert job.finish() == 0, job.text
    assert sorted(job.text.splitlines()) == ["node1 0/2", "node2 1/2"]


def test_folder_arguments_settings_and_chosen_variables_arrive(start, tmp_path):
    folder = tmp_path / "it's a $HOME; folder"
    folder.mkdir()
    Path("config.toml").write_text("[training]\nseed = 5\n[env]\nCOLOUR = \"deep 'red'\"\n")
    Path("hosts").write_bytes(b"# rack 1\r\nnode1 slots=2\r\nroot@node2\r\n")
    words = ["--help", "", "a b", "$$", "`id`", "'", '"', "\\", "\n", "*", os.fsdecode(b"\xff")]
    show = "import json, os, socket, sys; file = open(os.environ['RANK'], 'w'); "
    show += "json.dump([socket.gethostname(), sys.argv[1:], dict(os.environ)], file)"
    flags = ["--hostfile", tmp_path / "hosts", "--config", tmp_path / "config.toml"]
    flags += ["--export", "JOB_MARK,MY_*", "--precision", "bf16", "--role", "a $b", "--rank-prefix"]
    variables = {"MY_TEXT": "$x\n'y'", "NCCL_DEBUG": "WARN", "PRIVATE": "1"}
    job = start(*flags, *python(show), *words, hosts=None, env=variables, cwd=folder)
    assert job.finish() == 0, job.text

    seen = [json.loads((folder / str(rank)).read_text()) for rank in range(3)]
    assert [host for host, _, _ in seen] == ["node1", "node1", "node2"]
    expected = {"MY_TEXT": "$x\n'y'", "NCCL_DEBUG": "WARN", "COLOUR": "deep 'red'"}
    expected |= {"XLAUNCH_SEED": "5", "XLAUNCH_PRECISION": "bf16", "ROLE_NAME": "a $b"}
    for _, arguments, environment in seen:
        assert arguments == words
        assert expected.items() <= environment.items()
        assert not {"PRIVATE", "XLAUNCH_JOB_SECRET"} & environment.keys()
    assert [environment["MASTER_ADDR"] for *_, environment in seen[1:]] == ["10.77.0.1", "node1"]


def test_a_remote_failure_is_reported_once(start, launcher):
    job = start(*sh("[ $RANK = 0 ] && exec sleep 999; echo no data; exit 7"))
    assert job.finish() == 7
    assert job.text.count("xlaunch: rank 1 (node2, ") == 1
    assert launcher.living() == []


def test_when_the_first_launcher_is_killed_all_remote_workers_die(start, launcher):
    job = start(*STAY)
    wait_for_files("ready0", "ready1")
    assert len(launcher.ranks()) == 4  # with their children
    job.process.kill()
    wait_for(lambda: launcher.living() == [])


def test_signals_reach_every_host(start):
    job = start(
        *stand_ins("signal.signal(10, lambda *_: ready()); Path(f'up{RANK}').touch(); stay()")
    )
    wait_for_files("up0", "up1")
    job.process.send_signal(signal.SIGUSR1)
    wait_for_files("ready0", "ready1")
    job.process.terminate()
    assert job.finish() == 143


def test_ctrl_z_suspends_every_host(start):
    job = start(*stand_ins("ready(); after('go')"), process_group=0)
    wait_for_files("ready0", "ready1")
    job.process.send_signal(signal.SIGTSTP)
    wait_for_state("T", *(int(Path(f"pid{rank}").read_text()) for rank in (0, 1)))
    Path("go").touch()
    job.process.send_signal(signal.SIGCONT)
    assert job.finish() == 0
    assert "finished" not in job.text


@pytest.mark.parametrize("end", ["hangup", "error", "silence"])
def test_the_hosts_save_however_the_first_launcher_ends(start, launcher, end):
    job = start("--node-timeout", 4 if end == "silence" else NEVER, *stand_ins("train()"))
    wait_for_files("ready0", "ready1")
    supervisor = launcher.supervisor_of(job.process)
    if end == "hangup":
        job.process.send_signal(signal.SIGHUP)
    elif end == "error":
        break_polling(supervisor)
    else:
        os.kill(supervisor, signal.SIGSTOP)
        wait_for(lambda: launcher.ranks() == [])
        os.kill(supervisor, signal.SIGCONT)
    assert job.finish() == (1 if end == "error" else 75)
    assert Path("agreed").exists()


SLOW_SAVER = stand_ins("train(None); time.sleep(0.5); Path(f'saved{RANK}').touch(); os._exit(75)")


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGTERM, 75), (signal.SIGKILL, 137)])
def test_the_hosts_save_when_ssh_is_signalled_too(start, launcher, sent, code):
    job = start(*SLOW_SAVER)
    wait_for_files("ready0", "ready1")
    supervisor = launcher.supervisor_of(job.process)
    clients = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    assert len(clients) == 2
    for client in clients:
        os.kill(int(client), sent)
    job.process.terminate()
    assert job.finish() == code
    wait_for_files("saved0", "saved1")
    wait_for(lambda: launcher.living() == [])


def test_a_closed_pipe_is_141(site, launcher):
    flags = [*site.flags, "--hosts", "node1,node2"]
    script = "while :; do echo; sleep 0.05; done"
    job = launcher.start(*flags, *sh(script), through=site.hosts[0].through)
    job.stdout.readline()
    job.stdout.close()
    assert job.wait(PATIENCE) == 141


def test_unread_output_does_not_hold_a_report_back(site, launcher):
    flags = [*site.flags, "--hosts", "node1,node2", "--grace-period", 1]
    script = "head -c 30000000 /dev/zero; exit 7"
    job = launcher.start(*flags, *sh(script), through=site.hosts[0].through)
    read_until(job.stderr, "standard output is not being read")
    read_until(job.stderr, "exited with code 7")
    job.terminate()
    assert job.wait(PATIENCE) == 7


def test_it_makes_a_secret_that_keeps_others_out(start, launcher, site):
    job = start(
        "--nnodes", "1:2", "--last-call", NEVER, *sh("touch ready$RANK; " + until_exists("go"))
    )
    wait_for_files("ready0", "ready1")
    flags = ["--nnodes", "1:2", "--node-rank", 1, "--master-addr", "node1"]
    stranger = launcher.run(*flags, "true", through=site.hosts[1].through)
    assert "the job's secret differs" in stranger.stderr
    Path("go").touch()
    assert job.finish() == 0


def test_an_elastic_job_outlives_a_host(start, launcher):
    script = "touch ready$RANK; [ $WORLD_SIZE = 1 ] || exec sleep 999"
    job = start("--nnodes", "1:2", "--last-call", NEVER, *sh(script))
    wait_for_files("ready0", "ready1")
    for pid in launcher.living():
        if b"\0node2\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, signal.SIGKILL)  # its ssh
            break
    assert job.finish() == 0, job.text
    assert "ssh to node2 was killed by SIGKILL" in job.text
    assert "node 1 (node2) got SIGTERM" in job.text


def test_a_host_that_cannot_be_reached_ends_the_job(start, launcher):
    job = start(*STAY, hosts="node1,node7")
    assert job.finish() == 255
    assert "ssh to node7 ended with code 255" in job.text
    wait_for(lambda: launcher.living() == [])


def test_a_missing_program_is_127(start):
    job = start("./absent")
    assert job.finish() == 127
    assert 'cannot run "./absent"' in job.text


def test_a_partition_leaves_no_worker_on_either_side(start, launcher, site):
    job = start("--node-timeout", 4, *STAY)
    wait_for_files("ready0", "ready1")
    site.hosts[1].cut()
    try:
        assert job.finish() != 0
        assert "node2" in job.text
        wait_for(lambda: launcher.living() == [])
    finally:
        site.hosts[1].mend()
