"""A job as `xlaunch ray --dry-run` describes it."""

import json
import os
from dataclasses import dataclass

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_PREEMPTED = 75


class LaunchError(RuntimeError):
    """The job could not start. The message says what to do."""

    def __init__(self, message: str, exit_code: int = EXIT_USAGE) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass(frozen=True)
class Plan:
    launcher: str
    folder: str
    arguments: list[str]  # the end of each node's `xlaunch run`
    config: str  # the settings, as TOML
    variables: dict[str, str]
    address: str | None
    nodes: int
    device: str  # auto, cpu, cuda or xla
    processes: str  # on each node: a number, auto, cpu or gpu
    cpus_per_process: int
    resources: dict[str, float]  # of each node, beside CPUs and GPUs
    master_port: int | None
    placement_timeout: float
    grace_period: float
    max_restarts: int
    results: str | None

    @staticmethod
    def from_json(text: bytes) -> "Plan":
        try:
            # An argument may hold any bytes, which subprocess turns back into what they were.
            return Plan(**json.loads(os.fsdecode(text)))
        except (TypeError, ValueError) as error:
            raise LaunchError(
                f"xlaunch gave no plan that xlaunch_ray can read ({error}); "
                "use the two from the same version"
            ) from error
