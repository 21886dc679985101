"""One job, from its placement group to its result."""

import contextlib
import secrets
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from . import node
from .placement import Resources, Share, choose_share, why_waiting
from .plan import EXIT_FAILURE, EXIT_PREEMPTED, EXIT_USAGE, LaunchError, Plan

KEPT_OUTPUT = 1 << 20
QUIET_WAIT_SECONDS = 2
ACTOR_START_SECONDS = 300
REPORT_SECONDS = 5  # for a launcher to tell what happened, beyond its workers' grace period
GENERATIONS_PER_PLACEMENT = 1 << 32  # the launchers number their own restarts within these
# From any one launcher, these mean that new nodes would not help.
FINAL_EXIT_CODES = frozenset({0, EXIT_USAGE, EXIT_PREEMPTED, 126, 127})


@dataclass(frozen=True)
class Result:
    exit_code: int  # as of `xlaunch run`
    output: str  # the last MiB of standard output, from all nodes
    errors: str  # the same of standard error
    metrics: dict[str, float | None]  # with --results: the latest value of each; None is NaN
    checkpoint: Path | None  # with --results: the newest one


Show = Callable[[bytes], None]


def print_to(stream: TextIO) -> Show:
    def show(data: bytes) -> None:
        stream.flush()
        if hasattr(stream, "buffer"):
            stream.buffer.write(data)
        else:  # as in a notebook
            stream.write(data.decode(errors="replace"))
        stream.flush()

    return show


class Transcript:
    """Keeps the end of a stream, and may show all of it."""

    def __init__(self, show: Show | None) -> None:
        self.show = show
        self.kept = bytearray()

    def write(self, data: bytes) -> None:
        self.kept += data
        del self.kept[:-KEPT_OUTPUT]
        if data and self.show is not None:
            self.show(data)

    def __str__(self) -> str:
        return self.kept.decode(errors="replace")


class NodeLost(Exception):
    def __init__(self, message: str, exit_code: int = EXIT_FAILURE) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def living_nodes() -> list[Resources]:
    return [entry["Resources"] for entry in ray.nodes() if entry["Alive"]]


class Job:
    def __init__(self, plan: Plan, output: Show | None = None, errors: Show | None = None) -> None:
        self.plan = plan
        self.output = Transcript(output)
        self.errors = Transcript(errors)
        self.signals: deque[int] = deque()
        self.is_stopping = False
        self.actors: list[Any] = []
        self.hosts: list[str] = []
        self.token = secrets.token_hex(32)

    def send_signal(self, number: int) -> None:
        """Passes it on to every launcher. Safe in a signal handler."""
        self.signals.append(number)
        self.is_stopping |= number not in (signal.SIGUSR1, signal.SIGUSR2)

    def run(self) -> Result:
        """The launchers restart failed workers themselves, but only Ray can replace a node."""
        share = choose_share(self.plan, living_nodes())
        restarts = self.plan.max_restarts
        while True:
            # Neither the group nor the actors are detached, so Ray removes them if we are killed.
            group = placement_group([share.bundle] * self.plan.nodes, strategy="STRICT_SPREAD")
            try:
                try:
                    exit_code = self.attempt(group, share, restarts)
                except NodeLost as loss:
                    self.say(str(loss))
                    if restarts > 0 and not self.is_stopping:
                        restarts -= 1
                        self.say(f"starting again on new actors; {restarts} restart(s) are left")
                        continue
                    exit_code = loss.exit_code
                metrics, checkpoint = self.read_results()
                return Result(exit_code, str(self.output), str(self.errors), metrics, checkpoint)
            finally:
                remove_placement_group(group)  # and with it the actors

    def attempt(self, group: PlacementGroup, share: Share, restarts: int) -> int:
        self.await_placement(group, share)
        self.create_actors(group, share)
        try:
            self.start_launchers(share, restarts)
        except RayError as error:
            raise NodeLost(f"Ray could not start a node. It says: {error}") from error
        return self.follow()

    def say(self, text: str) -> None:
        self.errors.write(f"xlaunch: {text}\n".encode(errors="replace"))

    def stop_if_signalled(self) -> None:
        if self.signals:
            name = signal.Signals(self.signals[0]).name
            raise LaunchError(f"stopped by {name} before the job started", 128 + self.signals[0])

    def await_placement(self, group: PlacementGroup, share: Share) -> None:
        began = time.monotonic()
        has_told = False
        while not group.wait(node.POLL_SECONDS):
            self.stop_if_signalled()
            waited = time.monotonic() - began
            if waited > self.plan.placement_timeout:
                raise LaunchError(
                    f"Ray did not give {why_waiting(share, self.plan.nodes, living_nodes())}. "
                    "Ask for less with --nnodes and -n, or raise --placement-timeout",
                    EXIT_FAILURE,
                )
            if waited > QUIET_WAIT_SECONDS and not has_told:
                self.say(f"waiting for {why_waiting(share, self.plan.nodes, living_nodes())}")
                has_told = True

    def create_actors(self, group: PlacementGroup, share: Share) -> None:
        ray.cloudpickle.register_pickle_by_value(node)  # the nodes need not have this package
        actor_class: Any = ray.remote(node.Node)
        self.actors = [
            actor_class.options(
                num_cpus=share.bundle["CPU"],
                num_gpus=share.bundle.get("GPU", 0),
                resources=self.plan.resources,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, index),
            ).remote()
            for index in range(self.plan.nodes)
        ]

    def await_actors(self) -> list[tuple[str, str]]:
        """Each one's host name and address. If a node has just gone, Ray would wait for ever."""
        answers = [actor.identify.remote() for actor in self.actors]
        deadline = time.monotonic() + max(self.plan.placement_timeout, ACTOR_START_SECONDS)
        while ray.wait(answers, num_returns=len(answers), timeout=node.POLL_SECONDS)[1]:
            self.stop_if_signalled()
            if time.monotonic() > deadline:
                raise NodeLost("Ray reserved the nodes, but did not start an actor on each")
        return ray.get(answers)

    def start_launchers(self, share: Share, restarts: int) -> None:
        plan = self.plan
        identities = self.await_actors()
        self.hosts = [name for name, _ in identities]
        flags = [f"--nnodes={plan.nodes}", f"-n={share.processes}", f"--device={share.device}"]
        flags.append(f"--max-restarts={restarts}")
        if plan.nodes > 1:
            port = plan.master_port or ray.get(self.actors[0].hold_port.remote())
            flags += [f"--master-addr={identities[0][1]}", f"--master-port={port}"]
            flags += ["--report-once", f"--rdzv-id=ray-{secrets.token_hex(6)}"]
        variables = {"OMP_NUM_THREADS": str(plan.cpus_per_process)} | plan.variables
        variables["XLAUNCH_JOB_SECRET"] = secrets.token_hex(32)
        # With it, a checkpoint store shuts out the ranks of a node that only seemed lost.
        generation = (plan.max_restarts - restarts) * GENERATIONS_PER_PLACEMENT
        variables["XLAUNCH_ATTEMPT"] = f"{self.token},{generation}"

        self.stop_if_signalled()
        starts = [
            actor.start.remote(
                plan.launcher,
                [*flags, f"--node-rank={rank}", *plan.arguments],
                plan.folder,
                plan.config,
                variables,
            )
            for rank, actor in enumerate(self.actors)
        ]
        for rank, obstacle in enumerate(ray.get(starts)):
            if obstacle is not None:
                raise LaunchError(
                    f"{self.describe(rank)} cannot start: {obstacle}. Every node needs xlaunch, "
                    "the program and this folder at the same paths as here"
                )

    def describe(self, rank: int) -> str:
        return f"node {rank} ({self.hosts[rank]})"

    def follow(self) -> int:
        """Relays output and signals until the launchers have ended, and returns the exit code."""
        polls = {actor.poll.remote(): rank for rank, actor in enumerate(self.actors)}
        exit_codes: list[int] = []
        deadline = float("inf")
        while polls and time.monotonic() < deadline:
            while self.signals:
                number = self.signals.popleft()
                for rank in polls.values():
                    self.actors[rank].send_signal.remote(number)
            for answer in ray.wait(list(polls), timeout=node.POLL_SECONDS)[0]:
                rank = polls.pop(answer)
                exit_code = self.relay(rank, answer)
                if exit_code is None:
                    polls[self.actors[rank].poll.remote()] = rank
                    continue
                exit_codes.append(exit_code)
                if exit_code != 0:
                    patience = self.plan.grace_period + REPORT_SECONDS
                    deadline = min(deadline, time.monotonic() + patience)
        for rank in sorted(polls.values()):
            self.say(f"{self.describe(rank)} did not end with the others, and is killed")
            exit_codes.append(128 + signal.SIGKILL)
        # The state is saved only if no node failed.
        worst = min(exit_codes, key=lambda code: (code == 0, code == EXIT_PREEMPTED))
        # Launchers that hear each other agree, and they notice a silent node before Ray does.
        if (polls or len(set(exit_codes)) > 1) and FINAL_EXIT_CODES.isdisjoint(exit_codes):
            raise NodeLost("the launchers lost one of their nodes", worst)
        return worst

    def relay(self, rank: int, answer: Any) -> int | None:
        exit_code: int | None
        try:
            output, errors, exit_code = ray.get(answer)
        except RayError as error:
            raise NodeLost(f"Ray lost {self.describe(rank)}. It says: {error}") from error
        self.output.write(output)
        self.errors.write(errors)
        if exit_code == -signal.SIGKILL:
            raise NodeLost(f"the launcher of {self.describe(rank)} was killed", 128 - exit_code)
        return 128 - exit_code if exit_code is not None and exit_code < 0 else exit_code

    def read_results(self) -> tuple[dict[str, float | None], Path | None]:
        """Node 0 writes the log. If it is lost, another may see the same folder."""
        for actor in self.actors if self.plan.results is not None else []:
            with contextlib.suppress(RayError):
                metrics, checkpoint = ray.get(actor.read_results.remote(self.plan.results))
                return metrics, checkpoint and Path(checkpoint)
        return {}, None
