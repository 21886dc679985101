"""The object store and `xlaunch checkpoint`, against a real S3 server."""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import build
from jobs import PATIENCE, status_fields, wait_for
from s3 import KEY_ID, SECRET
from safetensors.numpy import load_file

MIB = 1 << 20


def weights(value, count=6):
    return {"model0/w": np.arange(count, dtype=np.float32) + value}


def spooled():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("xlaunch/spool/*/*"))


def has_ended(pid):
    try:
        return status_fields(pid)[0] == "Z"
    except OSError:
        return True


def test_contract_of_every_store(s3, prefix, check_contract):
    check_contract(s3.url(prefix))
    assert any(key.endswith("step-000000005-3/manifest.json") for key in s3.keys(prefix))
    assert spooled() == []


@pytest.mark.parametrize("name", ["run", """a b,c=d:"e'$(f)[g]%20#+é..*"""])
def test_commands_take_a_folder_that_was_copied_up(s3, prefix, command, name):
    for step, metric in [(1, 0.25), (2, 0.5)]:
        build("out/checkpoints", weights(step), step, metric=metric)
    s3.upload("out", f"{prefix}/{name}")
    before = s3.keys(prefix)
    url = s3.url(f"{prefix}/{name}")
    for action, path in [("info", ""), ("verify", "/"), ("info", "/checkpoints/step-000000001")]:
        local = command(action, "out" + path).stdout
        assert command(action, url + path).stdout == local.replace("out/", f"{url}/")
    command("export", url, "best", "--best=lowest")
    np.testing.assert_array_equal(load_file("best")["w"], weights(1)["model0/w"])
    assert s3.keys(prefix) == before

    s3.put(f"{prefix}/{name}/checkpoints/step-000000002/rank-00000.safetensors", b"short")
    s3.delete(f"{prefix}/{name}/checkpoints/step-000000002/rank-00001.safetensors")
    verdict = command("verify", url, code=1).stdout
    assert "rank-00000.safetensors: it has 5 bytes" in verdict
    assert "rank-00001.safetensors: it is missing" in verdict
    assert "does not exist" in command("info", url + "x", code=2).stderr


def test_a_prefix_opens_when_it_is_copied_down(s3, prefix, driver, command):
    prefix += """/a b,c=d:"e'*"""
    job = driver(s3.url(prefix))
    job("lock")
    job("save", 1, 11)
    job("save", 2, 22)
    s3.download(prefix, "copy")
    assert command("verify", "copy").stdout == "copy/step-000000002: whole\n"
    assert load_file("copy/step-000000002/rank-00000.safetensors")["model0/w"] == [22]


def test_reads_fetch_only_their_range_and_only_once(s3, prefix, driver, command):
    text = random.Random(0).randbytes(MIB).hex()
    s3.put(f"{prefix}/file", text.encode())
    with s3.relay() as relay:
        reader = driver(s3.url(prefix), env=relay.env)
        ranges = [(MIB + 1000 * i, 1000) for i in range(50)]
        ranges += [(MIB + 100_000, 10), (MIB - 500, 101_000), (2 * MIB - 1, 1), (0, 1)]
        requests = []
        relay.on_request = lambda *request: requests.append(request)
        for start, count in ranges:
            assert reader("read", "file", start, count) == text[start : start + count]
        assert relay.bytes_served < 2 * 101_000 + 30_000  # with read-ahead, and headers
        assert len(requests) < len(ranges)

    size = sum(file.stat().st_size for file in build("out", weights(0, 100_000)).iterdir())
    s3.upload("out", prefix)
    with s3.relay() as relay:
        command("export", s3.url(prefix), "model", env=relay.env)
        assert size < relay.bytes_served < 1.2 * size
    np.testing.assert_array_equal(load_file("model")["w"], weights(0, 100_000)["model0/w"])


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("s3://bucket/a/../b", "no plain path"),
        ("s3://bucket//b", "no plain path"),
        ("s3://bucket/a\nb", "no plain path"),
        (b"s3://bucket/\xff", "no plain path"),
        ("s3:///run", "names no bucket"),
        ("s3:/bucket/run", "starts with s3:// and not s3:/"),
        ("gs:/bucket/run", "starts with gs:// and not gs:/"),
        ("s3://bucket,env_auth=false/run", "names no bucket"),
        (f"s3://me:{SECRET}@bucket/run", "takes no user"),
        (f"s3://me:a/{SECRET}@bucket/run", "takes no user"),
        (f"s3://bucket/run?signature={SECRET}", "takes no user"),
        (f"https://me:{SECRET}@bucket/run", "starts with s3://"),
        ("s3://no-such-bucket/run", "there is no bucket s3://no-such-bucket; create it"),
        ("s3://b/x", "there is no bucket s3://b; create it"),
        ("az://container/run", "AZURE_STORAGE_ACCOUNT"),
    ],
)
def test_bad_url_is_refused(s3, xlaunch, url, complaint):
    done = subprocess.run([xlaunch, "checkpoint", "info", url], capture_output=True)
    assert done.returncode == 2
    assert complaint.encode() in done.stderr
    assert SECRET.encode() not in done.stderr


def test_missing_or_broken_rclone_is_named(s3, prefix, xlaunch, tmp_path):
    argv = [shutil.copy(xlaunch, tmp_path), "checkpoint", "info", s3.url(prefix)]
    env = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert (done.returncode, "install it" in done.stderr) == (2, True)
    Path("rclone").write_text("#!/bin/sh\necho unknown flag >&2; exit 1")
    Path("rclone").chmod(0o755)
    done = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert (done.returncode, "unknown flag" in done.stderr) == (1, True)


@pytest.mark.parametrize("name", ["KILL", "TERM", "HUP"])
def test_rclone_that_is_killed_as_it_starts_is_started_again(s3, prefix, xlaunch, tmp_path, name):
    s3.upload(build("out", weights(1)).parent, prefix)
    argv = [shutil.copy(xlaunch, tmp_path), "checkpoint", "info", s3.url(prefix)]
    Path("real").symlink_to(xlaunch.with_name("rclone"))
    Path("rclone").write_text(f'#!/bin/sh\nmkdir once && kill -{name} $$\nexec ./real "$@"')
    Path("rclone").chmod(0o755)
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, Path("once").exists()) == (0, True), done.stderr
    Path("rclone").write_text(f"#!/bin/sh\nkill -{name} $$")
    done = subprocess.run([*argv, "--store-timeout=0.5"], capture_output=True, text=True)
    assert (done.returncode, "rclone was killed" in done.stderr) == (1, True)


def test_credentials_come_from_files_and_are_never_shown(s3, prefix, command, monkeypatch):
    s3.upload(build("out", weights(1)).parent, prefix)
    url = s3.url(prefix)
    endpoint = s3.endpoint.replace("//", "//me:hunter2@")
    wrong = {"AWS_SECRET_ACCESS_KEY": "hunter2", "AWS_ENDPOINT_URL": endpoint}
    errors = [command("info", url, code=1, env=wrong).stderr]
    errors += [command("info", url, code=1, env={"AWS_ENDPOINT_URL": "me:hunter2@["}).stderr]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    errors += [command("info", url, code=1).stderr]
    with socket.socket() as closed:  # stands in for an instance's service, off the cloud
        closed.bind(("127.0.0.1", 0))
        service = {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "AWS_EC2_METADATA_DISABLED": "false",
        }
        errors += [command("info", url, code=1, env=service).stderr]

    folder = Path.home() / ".aws"
    folder.mkdir()
    (folder / "credentials").write_text(
        f"[work]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n"
        "[broken]\ncredential_process=echo hunter2\n"
    )
    errors += [command("info", url, code=1, env={"AWS_PROFILE": "broken"}).stderr]
    for error in errors:
        assert "AWS_ACCESS_KEY_ID" in error
        assert "hunter2" not in error
        assert "no progress" not in error
    assert "step 1" in command("info", url, env={"AWS_PROFILE": "work"}).stdout


def test_rclone_has_no_secret_or_socket_of_ours_and_ends_with_us(s3, prefix, driver):
    with socket.socket() as ours:
        env = {"RCLONE_DRY_RUN": "true"}
        job = driver(s3.url(prefix), env=env, pass_fds=[ours.fileno()])
        job("lock")
        [rclone] = job.rclones()
        inodes = [str(link.resolve()) for link in Path(f"/proc/{rclone}/fd").iterdir()]
        assert not any(f"[{os.fstat(ours.fileno()).st_ino}]" in inode for inode in inodes)
    assert s3.keys(prefix)
    line = Path(f"/proc/{rclone}/cmdline").read_text()
    assert not any(secret in line for secret in (KEY_ID, SECRET, s3.endpoint))
    assert os.getpgid(rclone) == rclone
    job.kill()
    wait_for(lambda: has_ended(rclone))
    left = set(spooled())
    assert left
    driver(s3.url(prefix))("list")
    assert left.isdisjoint(spooled())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_large_upload_is_at_low_priority_and_outlives_its_rclone(s3, prefix, driver, number):
    data = random.Random(0).randbytes(33 * MIB)
    Path("file").write_bytes(data)
    job = driver(s3.url(prefix))
    parts, priorities = itertools.count(), []

    def end_rclone(_, target):
        if "partNumber=" in target and next(parts) == 0:
            rclone = max(job.rclones(), key=lambda pid: os.getpriority(os.PRIO_PROCESS, pid))
            threads = os.listdir(f"/proc/{rclone}/task")
            priorities.extend(os.getpriority(os.PRIO_PROCESS, int(each)) for each in threads)
            os.kill(rclone, number)

    s3.on_request = end_rclone
    job("upload", "file", "file")
    assert set(priorities) == {19}
    assert s3.get(f"{prefix}/file") == data


def test_read_goes_on_where_it_was_broken_off(s3, prefix, driver):
    text = random.Random(0).randbytes(8 * MIB).hex()
    s3.put(f"{prefix}/file", text.encode())
    with s3.relay() as relay:
        cuts = []

        def cut_once(data):
            return data if cuts or relay.bytes_served < MIB else cuts.append(relay.bytes_served)

        relay.on_answer = cut_once
        reader = driver(s3.url(prefix), env=relay.env)
        assert reader("read", "file", 3, 9 * MIB) == text[3:][: 9 * MIB]
        assert cuts


def test_dropped_connections_are_retried(s3, prefix, driver):
    with s3.relay() as relay:
        answers = itertools.count(1)
        relay.on_answer = lambda data: None if next(answers) in (1, 3, 6, 15) else data
        job = driver(s3.url(prefix), env=relay.env)
        job("lock")
        job("verify", job("save", 1, 1))


def test_paused_store_is_reported_and_waited_for(s3, prefix, driver):
    job = driver(s3.url(prefix))
    job("lock")
    s3.pause()
    job.send("save", 1, 1)
    wait_for(lambda: "has made no progress for 10 s" in job.log.read_text())
    s3.resume()
    assert job.answer() == ("ok", "step-000000001")
    assert "answers again" in job.log.read_text()


def test_absent_store_is_an_error_and_no_damage(s3, prefix, driver, command):
    Path("part").mkdir()
    Path("part/file").write_text("text")
    s3.put(f"{prefix}/file", b"text")
    job = driver(s3.url(prefix), timeout=0.5)
    s3.pause()
    calls = (["list"], ["lock"], ["read", "file", 0, 1], ["upload", "part/file", "file"])
    answers = [job.attempt(*words) for words in calls]
    for kind, message in answers:
        assert (kind, "no progress for 0.5 s" in message) == ("system", True)
    assert any("nor for 0.5 s before that" in message for _, message in answers)
    kept = Path(job("keep", "part", "step-000000001"))
    job.kill()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        done = command("verify", s3.url(prefix), "--store-timeout=1", code=1, env=env)
    assert "no progress for 1 s" in done.stderr
    assert kept == Path.home() / f".cache/xlaunch/kept/s3/bucket/{prefix}/step-000000001"
    assert (kept / "file").read_text() == "text"


def test_slow_upload_that_moves_does_not_time_out(s3, prefix, driver):
    data = random.Random(0).randbytes(3 * MIB)
    Path("file").write_bytes(data)
    driver(s3.url(prefix), timeout=5, env={"RCLONE_BWLIMIT": "400K"})("upload", "file", "file")
    assert s3.get(f"{prefix}/file") == data


def test_next_holder_clears_an_unfinished_upload(s3, prefix, driver):
    Path("file").write_bytes(bytes(33 * MIB))
    first = driver(s3.url(prefix))
    first("lock")
    name = first("begin", 1)
    is_killed = threading.Event()
    s3.on_request = lambda _, target: "partNumber=" in target and is_killed.wait(PATIENCE)
    first.send("upload", "file", f"{name}/file")
    wait_for(lambda: s3.unfinished_uploads(prefix))
    first.kill()
    is_killed.set()
    s3.request("POST", f"{prefix}/mine", {"uploads": ""})

    def add_date(data):
        """Unlike S3, SeaweedFS gives an upload no date, and rclone leaves such a one alone."""
        if b"<Upload>" not in data:
            return data
        spare = b"<Delimiter></Delimiter><EncodingType></EncodingType>"
        date = b"<Initiated>2020-01-01T00:00:00Z</Initiated>".ljust(len(spare))
        return data.replace(spare, b"").replace(b"<Upload>", b"<Upload>" + date, 1)

    with s3.relay() as relay:
        relay.on_answer = add_date
        driver(s3.url(prefix), env=relay.env)("lock")
    assert s3.unfinished_uploads(prefix) == [f"{prefix}/mine"]
