"""What `xlaunch ray` becomes, once it has read its options. The argument is the plan's file."""

import json
import logging
import os
import signal
import socket
import sys
import warnings
from pathlib import Path
from urllib.parse import urlsplit

import ray

from .job import Job
from .plan import EXIT_PREEMPTED, LaunchError, Plan
from .stream import Console

RELAYED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGVTALRM,
    signal.SIGPROF,
    signal.SIGXCPU,
    signal.SIGIO,
    signal.SIGPWR,
)
CONNECT_SECONDS = 10
HOW_TO_CONNECT = "start one with `ray start --head`, or give its --address HOST:PORT"


def require_listener(address: str) -> None:
    """Ray would go on trying a wrong address for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port is None:
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise LaunchError(f'no Ray cluster at "{address}" ({error}); {HOW_TO_CONNECT}') from error


def connect(plan: Plan) -> None:
    # With no address at all, Ray would start a cluster of its own.
    address = plan.address or os.environ.get("RAY_ADDRESS") or "auto"
    os.environ["RAY_ADDRESS"] = address  # which Ray prefers to "auto"
    if address != "auto":
        require_listener(address)
    warnings.simplefilter("ignore", FutureWarning)  # tips for those who write Ray programs
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise LaunchError(f"found no Ray cluster; {HOW_TO_CONNECT}") from error
    except RuntimeError as error:  # such as another version of Ray or Python than the cluster's
        raise LaunchError(f"cannot join the Ray cluster: {error}") from error


def run(job: Job, console: Console) -> int:
    ignores_hangup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # under nohup
    try:
        connect(job.plan)
        for number in RELAYED:
            if number != signal.SIGHUP or not ignores_hangup:
                signal.signal(number, lambda caught, _: job.send_signal(caught))
        result = job.run()
    except LaunchError as error:
        console.say(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if job.plan.results is not None:
        console.say(f"last metrics: {json.dumps(result.metrics) if result.metrics else 'none'}")
        console.say(f"last checkpoint: {result.checkpoint or 'none'}")
    return result.exit_code


def main() -> int:
    plan = Plan.from_json(Path(sys.argv[1]).read_bytes())
    console = Console(on_closed=lambda: job.send_signal(signal.SIGPIPE))
    job: Job = Job(plan, console.show_output, console.show_errors)
    exit_code = run(job, console)
    console.finish(must_go=lambda: job.is_stopping or exit_code == EXIT_PREEMPTED)
    return 128 + signal.SIGPIPE if console.has_lost_reader() else exit_code


if __name__ == "__main__":
    sys.exit(main())
