"""The manifests in examples/kubernetes, on test hosts that stand in for pods.

No Kubernetes runs. The names, variables and restarts are those that its Job controller and
Kubeflow's training operator give, as read in their sources.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from jobs import PATIENCE, wait_for
from several_nodes import logged
from small_gpt import TEXT, assert_as_undisturbed, small_gpt

EXAMPLES = Path(__file__).parents[2] / "examples" / "kubernetes"


@dataclass
class Pod:
    name: str
    published_as: str | None
    spec: dict
    variables: dict
    restarts_after_75: bool


def pods_of_indexed_job(service, job):
    name, spec = job["metadata"]["name"], job["spec"]
    pod = spec["template"]["spec"]
    assert (spec["completionMode"], spec["parallelism"]) == ("Indexed", spec["completions"])
    assert pod["restartPolicy"] == "Never"  # which a podFailurePolicy requires
    has_names = (
        service["metadata"]["name"] == pod["subdomain"]
        and service["spec"]["clusterIP"] == "None"
        and service["spec"]["selector"] == {"batch.kubernetes.io/job-name": name}
    )
    rules = [rule for rule in spec["podFailurePolicy"]["rules"] if "onExitCodes" in rule]
    assert all(rule["onExitCodes"]["operator"] == "In" for rule in rules)
    actions = [rule["action"] for rule in rules if 75 in rule["onExitCodes"]["values"]]
    return [
        Pod(
            f"{name}-{index}",
            f"{name}-{index}.{pod['subdomain']}" if has_names else None,
            pod,
            {"JOB_COMPLETION_INDEX": index},
            actions[:1] == ["Ignore"],
        )
        for index in range(spec["completions"])
    ]


def pods_of_pytorchjob(job):
    name, replicas = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    nodes = sum(replica["replicas"] for replica in replicas.values())
    per_node = job["spec"]["nprocPerNode"]
    shared = {"MASTER_ADDR": f"{name}-master-0", "MASTER_PORT": 23456}
    shared |= {f"PET_{variable}": value for variable, value in shared.items()}
    shared |= {"PET_NNODES": nodes, "PET_NPROC_PER_NODE": per_node, "PYTHONUNBUFFERED": 1}
    shared["WORLD_SIZE"] = nodes * (int(per_node) if per_node.isdigit() else 1)
    pods = []
    for kind in ("Master", "Worker"):
        spec = replicas[kind]["template"]["spec"]
        assert spec["containers"][0]["name"] == "pytorch"
        restarts = replicas[kind]["restartPolicy"] in ("OnFailure", "Always")
        for index in range(replicas[kind]["replicas"]):
            own = f"{name}-{kind.lower()}-{index}"
            variables = shared | {"RANK": len(pods), "PET_NODE_RANK": len(pods)}
            pods.append(Pod(own, own, spec, variables, restarts))
    return pods


def start(pod, host, xlaunch, steps):
    (container,) = pod.spec["containers"]
    variables = {name: str(value) for name, value in pod.variables.items()}
    for entry in container["env"]:
        variables[entry["name"]] = entry.get("value") or f"the secret {entry['valueFrom']}"
    words = [*container["command"], *container["args"]]
    command = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], word) for word in words]
    # The sizes of the small model, without its --data and --out.
    command += [*small_gpt(xlaunch, "out")[3:-2], "--steps", steps]
    variables |= {"PATH": f"{xlaunch.parent}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    variables |= {"CUDA_VISIBLE_DEVICES": ""}
    with Path(f"{pod.name}.log").open("w") as log:
        return host.start(*command, env=os.environ | variables, stdout=log, stderr=log)


def logs():
    return "".join(file.read_text() for file in sorted(Path().glob("*.log")))


def publish(hosts, names):
    for host in hosts:
        with host.hosts_file.open("a") as file:
            file.writelines(f"{address} {name}\n" for name, address in names.items() if name)


@pytest.mark.parametrize(
    ("file", "pods_of"),
    [("indexed-job.yaml", pods_of_indexed_job), ("pytorchjob.yaml", pods_of_pytorchjob)],
)
def test_the_pods_train_as_one_job_through_a_preemption(network, xlaunch, launcher, file, pods_of):
    pods = pods_of(*yaml.safe_load_all((EXAMPLES / file).read_text()))
    hosts = network(len(pods))
    placed = list(zip(pods, hosts, strict=True))
    shutil.copy(TEXT, "text.txt")
    for pod, host in placed:
        host.run("hostname", pod.name)
        host.hosts_file.write_text(f"127.0.0.1 localhost\n{host.address} {pod.name}\n")

    running = [start(pod, host, xlaunch, 10**6) for pod, host in placed]

    def has_ended():
        return any(process.poll() is not None for process in running)

    wait_for(lambda: "waiting for" in Path(f"{pods[1].name}.log").read_text() or has_ended())
    publish(hosts, {pod.published_as: host.address for pod, host in placed})
    wait_for(lambda: len(logged()) > 2 or has_ended())
    running[1].terminate()
    assert [process.wait(PATIENCE) for process in running] == [75, 75], logs()

    assert all(pod.restarts_after_75 for pod in pods)
    steps = len(logged()) + 5
    running = [start(pod, host, xlaunch, steps) for pod, host in placed]
    assert [process.wait(PATIENCE) for process in running] == [0, 0], logs()
    assert logs().count("Training on 2 x") == 1
    assert "resumed at step" in logs()
    assert_as_undisturbed(launcher, "out", steps)


def rank_of_two(rank):
    place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "late", "MASTER_PORT": "23456"}
    return os.environ | place | {"OMP_NUM_THREADS": "1"}


def test_ranks_with_no_launcher_wait_for_the_masters_name(network, xlaunch):
    hosts = network(2)
    running = []
    for rank, host in enumerate(hosts):
        with Path(f"{rank}.log").open("w") as log:
            train = [*small_gpt(xlaunch, "out"), "--steps", 2]
            options = {"env": rank_of_two(rank), "stdout": log, "stderr": subprocess.STDOUT}
            running.append(host.start(*train, **options))
    wait_for(
        lambda: (
            logs().count('waiting for the name "late"') == 2
            or any(process.poll() is not None for process in running)
        )
    )
    publish(hosts, {"late": hosts[0].address})
    assert [process.wait(PATIENCE) for process in running] == [0, 0], logs()
    assert logs().count("Training on 2 x") == 1


def test_a_name_that_never_resolves_ends_at_the_join_timeout(network, xlaunch):
    (host,) = network(1)
    variables = rank_of_two(1) | {"XLAUNCH_JOIN_TIMEOUT": "0.5"}
    result = host.run(*small_gpt(xlaunch, "out"), env=variables, check=False)
    assert result.returncode == 1
    assert 'cannot resolve the master\'s address "late" after 0.5 s' in result.stderr
