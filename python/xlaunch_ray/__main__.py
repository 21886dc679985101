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
from .plan import LaunchError, Plan

RELAYED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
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


def say(text: str) -> None:
    print(f"xlaunch: {text}", file=sys.stderr, flush=True)


def main() -> int:
    plan = Plan.from_json(Path(sys.argv[1]).read_bytes())
    job = Job(plan, echo=True)
    ignores_hangup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # under nohup
    try:
        connect(plan)
        for number in RELAYED:
            if number != signal.SIGHUP or not ignores_hangup:
                signal.signal(number, lambda caught, _: job.send_signal(caught))
        result = job.run()
    except LaunchError as error:
        say(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush it
        return 128 + signal.SIGPIPE
    if plan.results is not None:
        say(f"last metrics: {json.dumps(result.metrics) if result.metrics else 'none'}")
        say(f"last checkpoint: {result.checkpoint or 'none'}")
    return result.exit_code


if __name__ == "__main__":
    sys.exit(main())
