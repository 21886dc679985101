"""Measures how long many launchers take to meet, run 4 `true` processes each, and agree to end.

All run on this machine and meet on loopback. The time is the median from starting the first
launcher until the last has exited. It fails if 64 launchers take over 5 s, or if a launcher of the
largest job costs half as much again as one of the smallest.
"""

import argparse
import os
import secrets
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
LONGEST_SECONDS_FOR_64 = 5
MOST_GROWTH = 1.5


def seconds_for(xlaunch: Path, nodes: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"127.0.0.1:{server.getsockname()[1]}"
    command = [str(xlaunch), "run", "--config", os.devnull, "--device", "cpu", "-n", "4"]
    command += ["--nnodes", str(nodes), "--rdzv-endpoint", endpoint, "--join-timeout", "60"]
    environment = os.environ | {"XLAUNCH_JOB_SECRET": secrets.token_hex()}
    start = time.perf_counter()
    launchers = [
        subprocess.Popen([*command, "--node-rank", str(rank), "true"], env=environment)
        for rank in range(nodes)
    ]
    if any(codes := [launcher.wait() for launcher in launchers]):
        sys.exit(f"the launchers exited with {codes}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xlaunch", type=Path, default=REPOSITORY / "build/bin/xlaunch")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    seconds = {}
    print("launchers  seconds  ms each")
    for nodes in (8, 16, 32, 64):
        runs = [seconds_for(options.xlaunch, nodes) for _ in range(options.runs)]
        seconds[nodes] = statistics.median(runs)
        print(f"{nodes:9}  {seconds[nodes]:7.3f}  {1000 * seconds[nodes] / nodes:7.1f}")
    if seconds[64] > LONGEST_SECONDS_FOR_64:
        sys.exit(f"64 launchers took over {LONGEST_SECONDS_FOR_64} s")
    if seconds[64] / 64 > MOST_GROWTH * seconds[8] / 8:
        sys.exit("the cost grows faster than the number of launchers")


if __name__ == "__main__":
    main()
