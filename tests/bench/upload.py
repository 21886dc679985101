"""Measures what a background upload adds to a step, and its memory at two sizes of checkpoint.

Usage, as root: TEST_SERVERS_DIR=FOLDER_OF_WEED python tests/bench/upload.py

One rank trains on one thread. The S3 server and this script keep to one core. The rank and its
rclone have that core and another, or only the other, on which the steps run. Mean steps are
compared with those between the saves, for at most 8 s of each phase; then the rank waits for the
rest of the upload. The upload's memory is the peak of the rank and of each rclone, less the peak of
a rank that saves the same to a folder, as both hold one copy of the checkpoint.
"""

import contextlib
import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from jobs import Launcher
from s3 import S3Server

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = REPOSITORY / "build" / "bin"
MEGABYTES = (128, 512)
SAVES = 5


def rclone_peak_kib(launcher):
    total = 0
    for pid in launcher.living():
        status = Path(f"/proc/{pid}/status").read_text()
        if status.startswith("Name:\trclone"):
            total += int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return total


def run(launcher, cores, folder, megabytes, env):
    result = launcher.run(
        *["-n", 1, "--device", "cpu", BIN / "bench_upload", folder, megabytes, SAVES],
        through=["taskset", "--cpu-list", ",".join(map(str, cores))],
        env=env | {"OMP_NUM_THREADS": "1", "XDG_CACHE_HOME": os.getcwd()},
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def measure(launcher, server, cores, megabytes):
    peaks, starts, lengths = [], [], []

    def note(method, target):
        if method in ("PUT", "POST") and "/rank-" in target and not Path("uploading").exists():
            starts.append(time.monotonic())
            Path("uploading").touch()
        if method == "PUT" and "/manifest.json" in target:
            lengths.append(time.monotonic() - starts[-1])
            Path("uploaded").touch()
            peaks.append(rclone_peak_kib(launcher))

    server.on_request = note
    url = server.url(f"{len(cores)}-{megabytes}")
    result = run(launcher, cores, url, megabytes, server.env)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        baseline = run(launcher, cores, folder, megabytes, {})
    idle, writing, uploading = (
        result[phase]["seconds"] / result[phase]["steps"]
        for phase in ("idle", "writing", "uploading")
    )
    row = [
        "One to spare" if len(cores) > 1 else "None to spare",
        megabytes,
        f"{idle * 1e3:.1f}",
        f"{writing / idle - 1:+.1%} for {result['writing']['seconds'] / SAVES:.1f} s",
        f"{uploading / idle - 1:+.1%} for {result['uploading']['seconds'] / SAVES:.1f} s",
        f"{sum(lengths) / SAVES:.1f}",
        f"{(result['peak_kib'] - baseline['peak_kib']) / 1024:+.0f}",
        f"{max(peaks) / 1024:.0f}",
    ]
    print("|", " | ".join(map(str, row)), "|", flush=True)


def main():
    own, shared = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, [shared])
    header = ["Cores", "MB added", "Step, ms", "While written to disk", "While uploaded"]
    header += ["Upload, s", "Rank, MiB", "rclone, MiB"]
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    with (
        tempfile.TemporaryDirectory(dir=REPOSITORY / "build") as folder,
        contextlib.chdir(folder),
        contextlib.closing(Launcher(BIN / "xlaunch")) as launcher,
        S3Server(os.environ["TEST_SERVERS_DIR"]) as server,
    ):
        for megabytes in MEGABYTES:
            measure(launcher, server, [own, shared], megabytes)
        measure(launcher, server, [own], MEGABYTES[0])


if __name__ == "__main__":
    main()
