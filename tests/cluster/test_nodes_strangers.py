"""What is not a node of the job neither joins nor disturbs it."""

import contextlib
import hmac
import random
import socket
import struct
from pathlib import Path

import pytest
from jobs import PATIENCE, sh, until_exists, wait_for, wait_for_files
from several_nodes import Job, exit_codes

SECRET = "correct horse battery staple"
WITH_SECRET = {"XLAUNCH_JOB_SECRET": SECRET}
WORK = sh("env > env$RANK; echo start >> starts; touch ready$RANK; " + until_exists("go"))


def pack(*items):
    return b"".join(b"%d:%s" % (len(item), item) for item in items)


def frame(**fields):
    body = pack(*(str(x).encode() for pair in (fields | {"clock": 1}).items() for x in pair))
    return struct.pack("!I", len(body)) + body


def read_frame(connection):
    (size,) = struct.unpack("!I", connection.recv(4, socket.MSG_WAITALL))
    body, items = connection.recv(size, socket.MSG_WAITALL), []
    while body:
        length, _, body = body.partition(b":")
        items.append(body[: int(length)].decode())
        body = body[int(length) :]
    return dict(zip(items[::2], items[1::2], strict=True))


def connect(port):
    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), PATIENCE)

    return wait_for(attempt)


GARBAGE = [
    b"GET / HTTP/1.1\r\n\r\n",
    b"\xff" * 4 + b"x" * 10**6,
    struct.pack("!I", 20000) + b"x" * 20000,
    struct.pack("!I", 12) + b"999999999:ab",
    struct.pack("!I", 4) + b"-1:a",
    struct.pack("!I", 0),
    frame(type="exit", code=3, text="go away"),
    frame(type="hello", job="none", challenge="x", proof=""),
    *(struct.pack("!I", 64) + random.Random(seed).randbytes(64) for seed in range(20)),
]


def throw_garbage(port):
    for garbage in GARBAGE:
        with connect(port) as connection, contextlib.suppress(ConnectionError):
            connection.sendall(garbage)
            while connection.recv(4096):  # until the launcher hangs up
                pass


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_garbage_and_idle_connections_change_nothing(launcher, backend):
    job = Job(launcher, 2, "--rdzv-backend", backend)
    first = job.start(*WORK, rank=0)
    throw_garbage(job.port)
    with contextlib.ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(connect(job.port))
        second = job.start(*WORK, rank=1)
        wait_for_files("ready0", "ready1")
    if backend == "c10d":  # only then does it still listen
        throw_garbage(job.port)
    Path("go").touch()
    assert exit_codes([first, second]) == [0, 0]
    assert Path("starts").read_text() == "start\n" * 2


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--rdzv-id", "theirs", "--seed", 1], WITH_SECRET, 'another job than "theirs"'),
        (["--seed", 1], {"XLAUNCH_JOB_SECRET": "guess"}, "the job's secret differs"),
        ([], {}, "the job's secret differs"),
    ],
)
def test_another_jobs_launcher_is_turned_away(launcher, flags, variables, words):
    job = Job(launcher, 2, "--rdzv-id", "ours")
    first = job.start(*WORK, rank=0, env=WITH_SECRET)
    stranger = job.start(*flags, "touch", "intruded", rank=1, env=variables)
    assert stranger.finish() == 2
    assert words in stranger.text
    Path("go").touch()
    assert exit_codes([first, job.start(*WORK, rank=1, env=WITH_SECRET)]) == [0, 0]
    assert not Path("intruded").exists()
    for text in (first.text, stranger.text, Path("env0").read_text(), Path("env1").read_text()):
        assert SECRET not in text


def test_a_node_number_is_given_once(launcher):
    job = Job(launcher, 3)
    nodes = job.start_each(["true"], ["true"], ["--node-rank", 1, "true"])
    twin = wait_for(lambda: next((n for n in nodes if n.process.poll() is not None), None))
    assert twin.finish() == 2
    assert "already has a node 1" in twin.text
    nodes.remove(twin)
    assert exit_codes([*nodes, job.start("true", rank=2)]) == [0, 0, 0]


def test_the_secret_is_proved_and_not_sent_and_the_coordinator_must_prove_it_too(launcher):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = Job(launcher, 2, port=server.getsockname()[1])
        node = job.start("touch", "started", rank=1, env=WITH_SECRET)
        with server.accept()[0] as connection:
            connection.sendall(frame(type="challenge", protocol=5, challenge="abc"))
            hello = read_frame(connection)
            assert SECRET not in str(hello)
            claim = pack(b"node", b"abc", hello["challenge"].encode())
            assert hello["proof"] == hmac.new(SECRET.encode(), claim, "sha256").hexdigest()
            connection.sendall(frame(type="welcome", host="h", proof=hello["proof"]))
            assert node.finish() == 2
    assert "does not know the job's secret" in node.text
    assert not Path("started").exists()


def test_the_secret_stays_out_of_dry_runs_and_config_files(launcher):
    for flags in (["--nnodes", 2, "--master-addr", "a"], ["--hosts", "a,b", "--export", "XL*"]):
        result = launcher.run("--dry-run", *flags, "true", env=WITH_SECRET)
        assert result.returncode == 0, result.stderr
        assert SECRET not in result.stdout + result.stderr
    Path("xlaunch.toml").write_text(f'[env]\nXLAUNCH_JOB_SECRET = "{SECRET}"\n')
    result = launcher.run("true")
    assert result.returncode == 2
    assert "remove it from the config file" in result.stderr
