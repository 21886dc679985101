#!/bin/bash
# Usage: sbatch [SBATCH_OPTION...] template.sbatch [XLAUNCH_RUN_OPTION...] PROGRAM [ARGUMENT...]
# A plain job to copy and edit. `xlaunch slurm --dry-run` prints one that also requeues itself.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
#SBATCH --open-mode=append
# Two minutes before the time limit, a program with checkpoints saves and exits with 75.
#SBATCH --signal=USR1@120
# Remove one # from these, and fit them to your nodes:
##SBATCH --gpus-per-node=8
##SBATCH --cpus-per-task=64

# Load modules here, and put xlaunch on PATH.

# The launchers admit only those who know this.
XLAUNCH_JOB_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export XLAUNCH_JOB_SECRET

# One launcher on each node; it learns the rest from SLURM. In some versions srun does not inherit
# --cpus-per-task.
srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} --kill-on-bad-exit=0 \
  xlaunch run --report-once "$@"
