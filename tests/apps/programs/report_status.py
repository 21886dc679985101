"""Rank 1 fails, and rank 0 fails of it but exits first.

It writes the status page's bytes as a program built against an older runtime would, so this layout
must keep working.
"""

import os
import struct
import sys
import time
from pathlib import Path


def report(message: bytes, caused_by_peer: bool) -> None:
    fields = struct.pack(
        "=qqq???32s4000s", 1840, 0, time.time_ns(), True, False, caused_by_peer, b"", message
    )
    os.pwrite(os.open(os.environ["XLAUNCH_STATUS_FILE"], os.O_WRONLY), fields, 8)


def wait_for(name: str) -> None:
    while not Path(name).exists():
        time.sleep(0.01)


if os.environ["RANK"] == "0":
    wait_for("thrown")
    report(b"all_reduce broke", caused_by_peer=True)
    Path("leaving").touch()
    os._exit(1)
report(b"the batch is empty", caused_by_peer=False)
Path("thrown").touch()
wait_for("leaving")
time.sleep(0.2)
sys.exit(7)
