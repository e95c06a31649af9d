#!/bin/bash
#SBATCH --job-name=weft
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --threads-per-core=1
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Trains on CPU nodes until the run is done. With weft's bin folder on the PATH:
#
#   sbatch [options] jobs/slurm/cpu.sbatch JOB.toml RUN_DIR [weft-train's flags]

# shellcheck source=jobs/slurm/weft-slurm.sh
source weft-slurm.sh || exit 1

weft_supervise "${2:?give a job file and a folder for the run}" requeue \
  srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  weft-train "$1" --output.dir="$2" --train.device=cpu "${@:3}"
