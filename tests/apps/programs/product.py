"""Logs a * b. The files fail-A-B and hold-A-B in the working folder make it fail or wait."""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--a", default="1")
parser.add_argument("--b", default="1")
parser.add_argument("--out", type=Path, required=True)
options, _ = parser.parse_known_args()
if os.environ["RANK"] != "0":
    sys.exit()

for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda *_: os._exit(75))
start = {"argv": sys.argv[1:], "stdin": sys.stdin.read(), **os.environ}
start["others"] = len(list(options.out.parent.glob("*/running")))
(options.out / "running").touch()
with (options.out / "starts.jsonl").open("a") as file:
    file.write(json.dumps(start) + "\n")

point = f"{options.a}-{options.b}"
while Path(f"hold-{point}").exists() or Path("hold").exists():
    time.sleep(0.01)
(options.out / "running").unlink()
lines = [{"loss": 3}, {"loss": 1, "product": int(options.a) * int(options.b)}, {"loss": 2}]
(options.out / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
if Path(f"fail-{point}").exists():
    print("the disk is on fire", file=sys.stderr)
    sys.exit(7)
