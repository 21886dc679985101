"""A real etcd of one member, on loopback or on a host of hosts.py.

with Etcd(servers_dir, tmp_path / "etcd", host) as etcd:
    launcher.start(*etcd.flags("job"), "--nnodes", "2:3", ...)
"""

import base64
import json
import signal
import subprocess
from pathlib import Path

from jobs import PATIENCE, free_port, wait_for


class Etcd:
    def __init__(self, servers_dir, folder, host=None):
        self.programs = Path(servers_dir)
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.through = host.through if host else []
        self.port = free_port()
        self.endpoint = f"{host.address if host else '127.0.0.1'}:{self.port}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.process = None

    def flags(self, job_id):
        """On loopback, the job stays there too."""
        flags = [
            "--rdzv-backend=etcd-v2",
            f"--rdzv-endpoint={self.endpoint}",
            f"--rdzv-id={job_id}",
        ]
        return flags if self.through else [*flags, "--local-addr=127.0.0.1"]

    def start(self):
        """With the data that it had, if any."""
        address = "0.0.0.0" if self.through else "127.0.0.1"
        options = {
            "data-dir": self.folder / "data",
            "listen-client-urls": f"http://{address}:{self.port}",
            "advertise-client-urls": f"http://{self.endpoint}",
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": f"default={self.peer_url}",
            "heartbeat-interval": 20,
            "election-timeout": 200,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                [*self.through, self.programs / "etcd", *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        wait_for(lambda: self.process.poll() is not None or self.control("get", "x") is not None)
        assert self.process.poll() is None, log.read_text()

    def control(self, *arguments):
        """What etcdctl answers, or None if it fails."""
        etcdctl = [self.programs / "etcdctl", f"--endpoints={self.endpoint}", "--write-out=json"]
        result = subprocess.run(
            [*self.through, *etcdctl, *arguments], capture_output=True, timeout=PATIENCE
        )
        return json.loads(result.stdout) if result.returncode == 0 else None

    def value(self, key):
        """Empty if there is no such key."""
        answer = self.control("get", key) or {}
        return base64.b64decode(answer.get("kvs", [{}])[0].get("value", ""))

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
