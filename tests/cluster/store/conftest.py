"""A real S3 server, and a program through which a test makes each call of a store."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest
from jobs import PATIENCE
from s3 import S3Server


@pytest.fixture(scope="session")
def server(namespaces_allowed, servers_dir):
    with S3Server(servers_dir) as server:
        yield server


@pytest.fixture
def s3(server, monkeypatch):
    """The server, with its variables set."""
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    yield server
    server.resume()
    server.on_request = None


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def command(xlaunch):
    def run(*words, code=0, env=None):
        done = subprocess.run(
            [xlaunch, "checkpoint", *words],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            env=os.environ | (env or {}),
        )
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture
def check_contract(xlaunch):
    """Runs tests/lib/checkpoint/store.cpp under a URL."""

    def run(url):
        done = subprocess.run(
            [xlaunch.with_name("unit_tests"), "-tc=store:*OnDiskOrAtUrl*"],
            env=os.environ | {"TEST_STORE_URL": url},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


class Driver:
    """tests/unit/store_driver.cpp. Calling it gives the result of a command that must succeed."""

    def __init__(self, command, env, **options):
        self.log = Path(f"{uuid.uuid4().hex}.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | env,
                process_group=0,
                **options,
            )

    def send(self, *words):
        print(*words, sep="\t", file=self.process.stdin, flush=True)

    def answer(self):
        return tuple(self.process.stdout.readline().removesuffix("\n").split("\t", 1))

    def attempt(self, *words):
        self.send(*words)
        return self.answer()

    def __call__(self, *words):
        kind, text = self.attempt(*words)
        assert kind == "ok", text
        return text

    def rclones(self):
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for children in lists for pid in children.read_text().split()]

    def kill(self):
        with self.process:
            self.process.kill()


@pytest.fixture
def driver(xlaunch):
    started = []

    def start(url, job="", generation=0, timeout=PATIENCE, env=None, **options):
        command = [xlaunch.with_name("store_driver"), url, job, str(generation), str(timeout)]
        started.append(Driver(command, env or {}, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()
