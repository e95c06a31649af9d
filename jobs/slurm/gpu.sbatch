#!/bin/bash
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --threads-per-core=1
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Trains on GPU nodes until the run is done. With weft's bin folder on the PATH:
#
#   sbatch [options] jobs/slurm/gpu.sbatch JOB.toml RUN_DIR [weft-train's flags]
#
# Every rank sees all of its node's GPUs, which NCCL needs, and takes one by its place on the node.

# shellcheck source=jobs/slurm/weft-slurm.sh
source weft-slurm.sh || exit 1

weft_supervise "${2:?give a job file and a folder for the run}" requeue \
  srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  --gpu-bind=none --cpu-bind=none \
  weft-train "$1" --output.dir="$2" --train.device=cuda "${@:3}"
