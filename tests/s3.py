"""A real S3 server for tests: SeaweedFS, behind a relay that counts what passes.

The server lives in a namespace of its own with no route out, and is reached by a Unix socket. The
relay listens on loopback, or on a host of tests/cluster/hosts.py.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from cluster.hosts import Namespaces
from jobs import wait_for

KEY_ID = "test-key-id-7f3a"
SECRET = "test-secret-91c4e7"

# The parts of a server find each other by sockets with fixed names in /tmp, so each has its own.
START = """
cd "$1"
mount --bind "$2" /tmp
shift 2
exec ./weed "$@"
"""


def listen_on(host):
    if host is None:
        return socket.create_server(("127.0.0.1", 0))

    def inside():
        with open(f"/proc/{host.keeper.pid}/ns/net") as namespace:
            os.setns(namespace, os.CLONE_NEWNET)
        return socket.create_server((host.address, 0))

    with ThreadPoolExecutor(1) as thread:  # only that thread changes its namespace
        return thread.submit(inside).result()


class Relay:
    """An endpoint of the server. `env` holds the variables that lead a client to it.

    `on_request`, if set, is called with each request's method and target before the server sees it,
    and may block. `on_answer` maps each piece of an answer to what is sent; None hangs up.
    """

    def __init__(self, server_socket, host=None):
        self.server_socket = server_socket
        self.bytes_served = 0
        self.bytes_received = 0
        self.on_request = None
        self.on_answer = lambda data: data
        self.counting = threading.Lock()
        self.listener = listen_on(host)
        self.endpoint = "http://{}:{}".format(*self.listener.getsockname())
        self.env = {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "*",
        }
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(self.server_socket)
            answers = threading.Thread(target=self.copy, args=[server, client, False], daemon=True)
            answers.start()
            self.copy(client, server, True)
            answers.join()

    def copy(self, source, sink, is_request):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                with self.counting:
                    if is_request:
                        self.bytes_received += len(data)
                    else:
                        self.bytes_served += len(data)
                if not is_request and (data := self.on_answer(data)) is None:
                    break
                words = data[:4096].partition(b"\r\n")[0].split(b" ")
                if is_request and words[2:] == [b"HTTP/1.1"] and (hook := self.on_request):
                    hook(words[0].decode(), words[1].decode())
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self.listener, contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)


class S3Server(Relay):
    """A context manager. It takes 15 s to start, so share one, with a prefix for each test.

    Its own methods for objects go through curl, and are not counted.
    """

    bucket = "bucket"

    def __init__(self, servers_dir, host=None):
        self.folder = Path(tempfile.mkdtemp(prefix="s3-"))  # short enough for a socket's name
        super().__init__(str(self.folder / "s3.sock"), host)
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        self.namespaces = Namespaces()
        try:
            self.namespaces.run("ip", "link", "set", "lo", "up")
            with open(self.folder / "log", "w") as log:
                self.process = self.namespaces.start(
                    *("sh", "-ec", START, "-", servers_dir, self.folder),
                    "-logdir=/tmp",
                    "server",
                    "-dir=/tmp",
                    "-ip=127.0.0.1",
                    "-master.telemetry=false",
                    "-master.peers=none",
                    "-master.volumeSizeLimitMB=1024",
                    "-volume.max=100",
                    "-volume.minFreeSpace=0",
                    "-s3",
                    "-s3.config=/tmp/users.json",
                    "-s3.localSocket=/tmp/s3.sock",
                    "-s3.port.iceberg=0",
                    stdout=log,
                    stderr=log,
                )
            wait_for(self.is_listening)
            self.request("PUT", "")
            for _ in range(2):  # after the first write, it takes none until it is 15 s old
                self.put("ready", b"x" * 4096)
        except BaseException:
            self.close()
            raise

    def is_listening(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return Path(self.server_socket).exists()

    def url(self, prefix):
        return f"s3://{self.bucket}/{prefix}"

    def relay(self, host=None):
        """A further endpoint, with counts and a hook of its own, to use in a `with`."""
        return contextlib.closing(Relay(self.server_socket, host))

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def request(self, method, key, query=None, data=None):
        target = f"http://localhost/{self.bucket}" + (f"/{quote(key)}" if key else "")
        if query:
            target += "?" + urlencode(sorted(query.items()), quote_via=quote)
        command = ["curl", "-sS", "--fail-with-body", "--retry", "5", "--noproxy", "*"]
        command += ["--unix-socket", self.server_socket, "-X", method, target]
        command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        if data is not None:
            command += ["--data-binary", "@-", "-H", "Content-Type: application/octet-stream"]
        result = subprocess.run(command, input=data or b"", capture_output=True, check=False)
        assert result.returncode == 0, (method, target, result.stdout, result.stderr)
        return result.stdout

    def put(self, key, data):
        self.request("PUT", key, data=data)

    def get(self, key):
        return self.request("GET", key)

    def delete(self, key):
        self.request("DELETE", key)

    def keys(self, prefix):
        """The names of the objects under PREFIX/, without it."""
        page = ElementTree.fromstring(self.request("GET", "", {"prefix": f"{prefix}/"}))
        assert page.findtext("{*}IsTruncated") == "false"
        return sorted(key.text.removeprefix(f"{prefix}/") for key in page.iterfind(".//{*}Key"))

    def unfinished_uploads(self, prefix):
        page = ElementTree.fromstring(self.request("GET", "", {"uploads": ""}))
        keys = [key.text for key in page.iterfind("{*}Upload/{*}Key")]
        return [key for key in keys if key.startswith(f"{prefix}/")]

    def download(self, prefix, folder):
        for key in self.keys(prefix):
            (Path(folder) / key).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / key).write_bytes(self.get(f"{prefix}/{key}"))

    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def close(self):
        super().close()
        self.namespaces.close()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
