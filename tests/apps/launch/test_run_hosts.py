"""What --hosts and --hostfile plan, without ssh."""

import re
from pathlib import Path

import pytest


def sessions(launcher, *flags, **options):
    """Each ssh destination, with its number of processes."""
    result = launcher.run("--dry-run", *flags, "prog", **options)
    assert result.returncode == 0, result.stderr
    hosts = re.findall(r"^# ssh .* (\S+) 'exec ", result.stdout, re.MULTILINE)
    counts = map(int, re.findall(r"would start (\d+) of", result.stdout))
    return list(zip(hosts, counts, strict=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hostfile_forms(launcher, encoding):
    text = "# rack\r\na slots=2\r\n\r\n  b:3  # new\r\nme@c\r\nd\tslots = 4\n[fd00::1]:5\nfd00::2"
    Path("hosts").write_bytes(text.encode(encoding))
    expected = [("a", 2), ("b", 3), ("me@c", 1), ("d", 4), ("fd00::1", 5), ("fd00::2", 1)]
    assert sessions(launcher, "--hostfile", "hosts") == expected


def test_repeated_hosts_are_counted(launcher):
    Path("xlaunch.toml").write_text("hardware.processes = 5")
    Path("hosts").write_text("b\na\nB\nc\nb\na\nd:4\n")
    assert sessions(launcher, "--hostfile", "hosts") == [("b", 3), ("a", 2), ("c", 1), ("d", 4)]
    assert sessions(launcher, "--hosts", "a,a,b") == [("a", 2), ("b", 1)]
    assert sessions(launcher, "--hosts", "a,a,b", "-n", 3) == [("a", 3), ("b", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb slots=0", 'hosts:2: b cannot have "0" processes'),
        ("a:2222", "ssh's port in --ssh-command"),
        ("a slots=2 max_slots=4", "hosts:1: cannot read"),
        ("a:2 slots=2", "cannot read"),
        ("a b", "cannot read"),
        ("-oProxyCommand=x", "cannot read"),
        ("a:2\nb\nA", "hosts:3: A is named twice"),
        ("a\nme@a", "hosts:2: a is named twice"),
        pytest.param("a\n" * 1025, "hosts:1025: a cannot have over 1024", id="slots"),
        ("# nothing", "names no host"),
        ("localhost\nb", "cannot reach the first as localhost"),
        pytest.param("\n".join(f"h{n}" for n in range(1025)), "at most 1024", id="many"),
    ],
)
def test_bad_hostfiles(launcher, text, message):
    Path("hosts").write_text(text)
    result = launcher.run("--dry-run", "--hostfile", "hosts", "prog")
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hostfile absent", "cannot read the hostfile"),
        ("--hosts a --hostfile b", "keep one of the two"),
        ("--hosts a,b --nnodes 3", "make the two agree"),
        ("--hosts a,b --node-rank 1", "leave out the node rank"),
        ("--hosts a,b --export UNSET_NAME", 'no variable "UNSET_NAME"'),
        ("--export PATH", "needs --hosts"),
    ],
)
def test_refusals(launcher, flags, message):
    result = launcher.run("--dry-run", *flags.split(), "prog")
    assert result.returncode == 2
    assert message in result.stderr


def test_the_plan_covers_every_host(launcher):
    workers = launcher.plan("--hosts", "me@a:1,b:2", "--master-port", 77, "prog", "-n")
    names = ("RANK", "GROUP_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    places = [" ".join(worker["env"][name] for name in names) for worker in workers]
    assert places == ["0 0 3 a 77", "1 1 3 a 77", "2 1 3 a 77"]
    assert workers[2]["argv"] == ["prog", "-n"]


def test_hosts_in_a_config_file_yield_to_flags(launcher):
    Path("xlaunch.toml").write_text('[hardware]\nprocesses = 3\n[cluster]\nhosts = ["a:2", "b"]\n')
    Path("hosts").write_text("c\n")
    assert sessions(launcher) == [("a", 2), ("b", 3)]
    assert sessions(launcher, "-n", 1) == [("a", 1), ("b", 1)]
    assert sessions(launcher, "--hostfile", "hosts") == [("c", 3)]
    assert len(launcher.plan("--standalone", "prog")) == 3
    as_node = ["--nnodes", 2, "--node-rank", 1, "--master-addr", "x", "prog"]
    assert [worker["rank"] for worker in launcher.plan(*as_node)] == [3, 4, 5]


def test_the_hosts_are_a_tpu_slice(launcher):
    workers = launcher.plan("--hosts", "a,b,c,d", "--device", "tpu", "--tpu-type", "v4-32", "prog")
    assert [worker["env"]["CLOUD_TPU_TASK_ID"] for worker in workers] == list(map(str, range(16)))
    endpoints = [f"{host}:{8476 + chip}" for host in "abcd" for chip in range(4)]
    assert {worker["env"]["TPU_PROCESS_ADDRESSES"] for worker in workers} == {",".join(endpoints)}


def test_hosts_in_a_flag_outrank_the_files_master(launcher):
    Path("xlaunch.toml").write_text('cluster = {nodes = 2, master_addr = "elsewhere"}')
    assert launcher.plan("--hosts", "a,b", "prog")[0]["env"]["MASTER_ADDR"] == "a"


def test_hosts_are_a_tpu_slice_whatever_the_device_says(launcher):
    workers = launcher.plan("--tpu-type", "v4-32", "--hosts", "w0,w1,w2,w3", "prog")
    assert workers[0]["env"]["TPU_PROCESS_ADDRESSES"].endswith("w3:8479")


def test_ssh_that_exits_0_without_running_the_job_is_no_success(launcher):
    result = launcher.run("--hosts", "a", "--ssh-command", "true", "true")
    assert result.returncode == 1
    assert "ssh to a ended with code 0, but no launcher finished there" in result.stderr


def test_too_many_hosts_for_the_open_files_are_refused(launcher):
    hosts = ",".join(f"h{number}" for number in range(20))
    limited = ["sh", "-c", 'ulimit -n 64; exec "$@"', "-"]
    result = launcher.run("--hosts", hosts, "--ssh-command", "false", "true", through=limited)
    assert result.returncode == 2
    assert "open files for 20 host(s), and the hard limit is 64" in result.stderr
