"""Run A of a sweep, which finishes once the file end-A exists.

Like the runtime, it saves on three signals only. A save lasts while the file `slow` exists.
"""

import os
import signal
import sys
import time
from pathlib import Path

run, out = sys.argv[1:]
stops = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
Path(f"pid-{run}").write_text(str(os.getpid()))
Path(f"up-{run}").touch()
while not Path(f"end-{run}").exists():
    time.sleep(0.01)
    if signal.sigpending() & stops:
        Path(f"saving-{run}").touch()
        while Path("slow").exists():
            time.sleep(0.01)
        Path(f"saved-{run}").touch()
        sys.exit(75)
Path(out, "metrics.jsonl").write_text('{"loss": 1}\n')
