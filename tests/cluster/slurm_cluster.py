"""A real SLURM on test hosts: the controller and the login shell are on the first."""

import os
import re
import subprocess
from pathlib import Path

from jobs import PATIENCE, wait_for

SLURM_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "salloc", "scontrol")

CONFIG = """
ClusterName=test
SlurmctldHost={controller.name}({controller.address})
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
KillWait=120
MinJobAge=3600
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
{nodes}
PartitionName=DEFAULT Nodes=ALL PriorityTier=1
PartitionName=main Default=YES
PartitionName=gentle PreemptMode=CANCEL GraceTime=600
PartitionName=urgent PriorityTier=2
"""

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL")


class Slurm:
    def __init__(self, hosts, folder):
        self.hosts = hosts
        self.login = hosts[0]
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        nodes = "\n".join(
            f"NodeName={host.name} NodeAddr={host.address} CPUs=8 RealMemory=1000 Gres=gpu:2"
            for host in hosts
        )
        config = CONFIG.format(controller=self.login, folder=folder, nodes=nodes)
        (folder / "slurm.conf").write_text(config)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-1]\n")
        (folder / "state").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        daemon = {"env": os.environ | self.variables, "cwd": folder}
        with (folder / "daemons.log").open("a") as log:
            daemon |= {"stdout": log, "stderr": log}
            for host in hosts:
                (folder / f"spool-{host.name}").mkdir()
                host.run("sh", "-ec", "cd /run; mkdir munge; mknod gpu0 c 1 3; mknod gpu1 c 1 5")
                files = [f"--key-file={folder}/munge.key", "--seed-file=/run/munge/seed"]
                host.start("munged", "--foreground", "--force", *files, **daemon)
                wait_for(lambda host=host: host.run("munge", "-n", check=False).returncode == 0)
            self.login.start("slurmctld", "-D", **daemon)
            for host in hosts:
                host.start("slurmd", "-D", **daemon)
        idle = ["sinfo", "-h", "-p", "main", "-N", "-o", "%t"]
        wait_for(lambda: self.run(*idle, check=False).stdout == "idle\n" * len(hosts))

    def environment(self, more=None):
        return os.environ | self.variables | {"OMP_NUM_THREADS": "1"} | (more or {})

    def run(self, *command, env=None, **options):
        return self.login.run(*command, env=self.environment(env), **options)

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.login.start(*command, env=self.environment(), **pipes)

    def field(self, job, name):
        record = self.run("scontrol", "show", "job", job).stdout
        whole_line = name in ("JobName", "Comment", "StdOut")
        return re.search(rf"\b{name}=({'.*' if whole_line else r'\S*'})", record)[1].rstrip()

    def wait_for_end(self, job):
        return wait_for(lambda: (state := self.field(job, "JobState")) in ENDED and state)

    def wait_for_requeue(self, job):
        """Returns with the job waiting; SLURM would keep it so for two minutes."""
        state = wait_for(
            lambda: (now := self.field(job, "JobState")) in ("PENDING", *ENDED) and now
        )
        assert state == "PENDING", log(job)

    def start_now(self, job):
        # slurmd takes a run that starts in the second of a requeue for the one that was ended.
        self.run("scontrol", "update", f"job={job}", "StartTime=now+2")

    def clear(self):
        self.run("scancel", "--user=root")
        wait_for(lambda: self.run("squeue", "-h").stdout == "")


def log(job):
    file = Path(f"slurm-{job}.out")
    return file.read_text() if file.exists() else ""


def finish(process):
    """The exit code and all that was printed."""
    output, errors = process.communicate(timeout=PATIENCE)
    return process.returncode, output + errors
