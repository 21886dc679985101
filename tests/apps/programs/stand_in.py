"""A rank that drives its status page as the runtime does.

The arguments are Python statements: one for each local rank, with the last for all that follow.
"""

import mmap
import os
import signal
import struct
import sys
import time
from pathlib import Path

RANK = int(os.environ["RANK"])

FIELDS = {
    "step": (8, "q"),
    "entered": (16, "q"),
    "failure_time": (24, "q"),
    "attached": (32, "?"),
    "waiting": (33, "?"),
    "caused_by_peer": (34, "?"),
    "collective": (35, "32s"),
    "failure": (67, "4000s"),
    "abort": (4067, "?"),
    "pid": (4068, "i"),
    "wait_began": (4072, "q"),
    "waited": (4080, "q"),
    "device_wait_began": (4088, "q"),
    "device_waits_in": (4096, "32s"),
    "wants_to_save": (4128, "?"),
    "compilations": (4132, "i"),
}

with open(os.environ["XLAUNCH_STATUS_FILE"], "r+b") as file:
    page = mmap.mmap(file.fileno(), 0)


def put(**values):
    for name, value in values.items():
        offset, layout = FIELDS[name]
        data = struct.pack(layout, value)  # pack_into would clear the field first
        page[offset : offset + len(data)] = data


def attach(entered=811):
    put(pid=os.getpid(), attached=True, step=203, entered=entered)


def enter(name="all_reduce", number=812):
    attach(number)
    put(collective=name.encode(), wait_began=time.monotonic_ns(), waiting=True)


def wait_on_device(name):
    put(device_waits_in=name.encode(), device_wait_began=time.monotonic_ns())


def lose_peer():
    put(caused_by_peer=True, failure_time=time.time_ns())
    os._exit(1)


def refuse(message):
    put(failure=message.encode(), failure_time=time.time_ns())
    os._exit(2)


def fail_slowly(seconds):
    """Reports an error, and exits with 7 that long after rank 1 has gone."""
    put(failure_time=time.time_ns())
    ready()
    after_state(1, None)
    time.sleep(seconds)
    os._exit(7)


def ready():
    Path(f"pid{RANK}").write_text(str(os.getpid()))
    Path(f"ready{RANK}").touch()


def until(condition):
    while not condition():
        time.sleep(0.01)


def after(*names):
    until(lambda: all(Path(name).exists() for name in names))


def after_state(rank, state):
    """Waits for a rank's letter in /proc, or with None until its exit has been collected."""

    def present():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
        except OSError:
            return None

    after(f"ready{rank}")
    pid = Path(f"pid{rank}").read_text()
    until(lambda: present() == state)


def freeze():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ready()
    os.kill(os.getpid(), signal.SIGSTOP)
    stay()


def stay():
    while True:
        time.sleep(999)


def train(code=75):
    """Until any rank gets a signal; then leaves with the code, unless the launcher aborts."""

    def on_signal(number, _):
        if page[FIELDS["abort"][0]]:
            Path(f"aborted{RANK}").touch()
            os._exit(128 + number)
        Path(f"signalled{RANK}").touch()
        Path("agreed").touch()

    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
        signal.signal(number, on_signal)
    attach()
    ready()
    after("agreed")
    if code is not None:
        os._exit(code)


def linger():
    """Outlasts SIGTERM and SIGUSR1, until the test lets it go."""
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda got, _: Path(signal.Signals(got).name).touch())
    ready()
    after("go")


def flood(descriptor):
    """Trains, and like the runtime acts on a signal only between writes, which may block."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})
    attach()
    ready()
    while not signal.sigpending() and not Path("agreed").exists():
        os.write(descriptor, b"x" * 4095 + b"\n")
    os.write(descriptor, b"saving\n" * 2_000_000)
    Path(f"saved{RANK}").touch()
    os._exit(75)


def run_steps(seconds, waiting_share):
    attach()
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds and not Path("done").exists():
        put(step=1 + int(elapsed * 100), waited=int(elapsed * waiting_share * 1e9))
        time.sleep(0.02)
    Path("done").touch()


scripts = sys.argv[1:]
exec(scripts[min(int(os.environ["LOCAL_RANK"]), len(scripts) - 1)])
