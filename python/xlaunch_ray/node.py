"""The actor that runs one node's launcher. It travels by value, so it imports nothing of ours."""

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import ray

POLL_SECONDS = 0.1
LONGEST_LINE = 1 << 20
PR_SET_PDEATHSIG = 1
CHECKPOINT_NAME = re.compile(r"step-(\d+)(?:-(\d+))?")


class Lines:
    """Reads a pipe by whole lines, so that those of different nodes do not mix."""

    def __init__(self) -> None:
        self.pipe, self.write_end = os.pipe()
        os.set_blocking(self.pipe, False)
        self.unfinished = b""
        self.is_open = True

    def read(self, *, flush: bool) -> bytes:
        with contextlib.suppress(BlockingIOError):
            fresh = os.read(self.pipe, LONGEST_LINE)
            self.is_open = bool(fresh)
            self.unfinished += fresh
        text = self.unfinished
        end = len(text) if flush or len(text) > LONGEST_LINE else text.rfind(b"\n") + 1
        self.unfinished = text[end:]
        return text[:end]


class Node:
    def identify(self) -> tuple[str, str]:
        return socket.gethostname(), ray.util.get_node_ip_address()

    def hold_port(self) -> int:
        """A free port. It stays bound, so that no other job is given it meanwhile."""
        address = ray.util.get_node_ip_address()
        self.held_port = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self.held_port.bind((address, 0))
        self.held_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # lets the job listen
        return int(self.held_port.getsockname()[1])

    def start(
        self,
        launcher: str,
        arguments: list[str],
        folder: str,
        config: str,
        variables: dict[str, str],
    ) -> str | None:
        """Starts `xlaunch run`, or returns why it cannot."""
        # The job's settings are the submitted ones, not those that Ray was started under.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("XLAUNCH_", "PET_", "SLURM_", "OMPI_", "PMI_", "MPI_LOCAL"))
        }
        gpus = ray.get_runtime_context().get_accelerator_ids().get("GPU", [])
        environment |= variables | {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "PWD": folder}
        prctl = ctypes.CDLL(None).prctl
        self.streams = (Lines(), Lines())
        with tempfile.TemporaryFile() as file:  # it has no name, so no kill can leave it behind
            file.write(os.fsencode(config))
            file.flush()
            try:
                self.launcher = subprocess.Popen(
                    [launcher, "run", f"--config=/proc/self/fd/{file.fileno()}", *arguments],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=self.streams[0].write_end,
                    stderr=self.streams[1].write_end,
                    pass_fds=[file.fileno()],
                    # However this actor dies, the launcher does, and with it the workers.
                    preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
                )
            except OSError as error:
                return f"{error.filename or launcher}: {error.strerror}"
            finally:
                for stream in self.streams:
                    os.close(stream.write_end)
        return None

    def poll(self) -> tuple[bytes, bytes, int | None]:
        """New output and errors, and with the last of them the launcher's `returncode`."""
        pipes = [stream.pipe for stream in self.streams if stream.is_open]
        watch = select.poll()
        for pipe in pipes:
            watch.register(pipe, select.POLLIN)
        status = self.launcher.poll()
        ready = {pipe for pipe, _ in watch.poll(POLL_SECONDS * 1000 if status is None else 0)}
        output, errors = (stream.read(flush=stream.pipe not in ready) for stream in self.streams)
        return output, errors, None if ready else status

    def send_signal(self, number: int) -> None:
        self.launcher.send_signal(number)

    def read_results(self, folder: str) -> tuple[dict[str, float | None], str | None]:
        """The latest value of each metric, and the newest checkpoint."""
        metrics: dict[str, float | None] = {}
        with contextlib.suppress(OSError), Path(folder, "metrics.jsonl").open("rb") as lines:
            for line in lines:
                with contextlib.suppress(
                    ValueError, TypeError
                ):  # a kill can cut the last one short
                    metrics |= json.loads(line)
        metrics.pop("_timestamp", None)
        saved = [
            (int(name[1]), int(name[2] or 1), str(manifest.parent))
            for pattern in ("step-*/manifest.json", "checkpoints/step-*/manifest.json")
            for manifest in Path(folder).glob(pattern)
            if (name := CHECKPOINT_NAME.fullmatch(manifest.parent.name))
        ]
        return metrics, max(saved)[2] if saved else None
