#!/bin/bash
#SBATCH --job-name=weft-probe
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --threads-per-core=1
#SBATCH --mem=0
#SBATCH --time=00:05:00

# Measures two nodes into a profile for weft-plan --cluster. With weft's bin folder on the PATH:
#
#   sbatch [--gpus-per-node=8] [options] jobs/slurm/probe.sbatch PROFILE.toml [weft-probe's flags]

srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  weft-probe --output="${1:?give a file for the profile}" "${@:2}"
