"""What to ask Ray for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .plan import LaunchError, Plan

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Share:
    """One node's part of the job."""

    device: str
    processes: int
    bundle: dict[str, float]

    def __str__(self) -> str:
        return ", ".join(f"{amount:g} {name}" for name, amount in self.bundle.items())


def fitting(bundle: Resources, cluster: Sequence[Resources]) -> list[Resources]:
    return [
        node
        for node in cluster
        if all(node.get(name, 0) >= amount for name, amount in bundle.items())
    ]


def choose_share(plan: Plan, cluster: Sequence[Resources]) -> Share:
    """Settles "auto" from all that the cluster has, so the job's size does not depend on load."""
    cluster = fitting(plan.resources, cluster)
    device = plan.device
    if device == "auto":
        device = "cuda" if fitting({"GPU": 1}, cluster) else "cpu"

    if plan.processes.isdigit():
        processes = int(plan.processes)
    elif plan.processes == "auto" and device != "cuda":
        processes = 1
    else:
        name, each = ("CPU", plan.cpus_per_process) if plan.processes == "cpu" else ("GPU", 1)
        room = sorted((int(node.get(name, 0) // each) for node in cluster), reverse=True)
        if len(room) < plan.nodes or room[plan.nodes - 1] == 0:
            raise LaunchError(
                f"cannot count the processes, as fewer than {plan.nodes} node(s) of the cluster "
                f"have {each} {name}; lower --nnodes, or give -n to wait for the cluster to grow"
            )
        processes = room[plan.nodes - 1]

    bundle: dict[str, float] = {"CPU": processes * plan.cpus_per_process}
    if device == "cuda":
        bundle["GPU"] = processes
    return Share(device, processes, bundle | plan.resources)


def why_waiting(share: Share, nodes: int, cluster: Sequence[Resources]) -> str:
    count = len(fitting(share.bundle, cluster))
    state = "they are in use" if count >= nodes else f"the cluster has {count} of that size"
    return f"{nodes} node(s) with {share} each; {state}"
