#!/bin/bash
#SBATCH --job-name=weft-tokenize
#SBATCH --array=0-15
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue

# Tokenizes a corpus into OUT_DIR/part-NNNNN.h5, one for each task of an array that counts from 0. The first array
# decides how many parts there are, so a later one may hold only the tasks that failed. A part that is there already is
# whole, and is kept. With weft's bin folder on the PATH:
#
#   sbatch [options] jobs/slurm/tokenize.sbatch MODEL OUT_DIR INPUT...

set -euo pipefail
folder=${2:?give a model, a folder for the parts, and the inputs}
refuse() { echo "tokenize.sbatch: $folder: $1" >&2; exit 2; }

if [[ ! -s $folder/.parts ]]; then
  earlier=("$folder"/part-[0-9]*.h5)
  if [[ -e ${earlier[0]} ]]; then
    count=$(weft-data inspect --rows=0 -- "${earlier[0]}" | sed -n 's/^part [0-9]* of //p')
    [[ -n $count ]] || refuse "its parts do not say how many they are; remove them, or name another folder"
  else
    count=$SLURM_ARRAY_TASK_COUNT
    ((${SLURM_ARRAY_TASK_MAX:-SLURM_ARRAY_TASK_ID} < count)) || refuse "has no parts yet; submit all, as --array=0-15"
  fi
  # Of the tasks that race here, the first one's link stays.
  mkdir -p -- "$folder"
  draft=$(mktemp -- "$folder/.parts.XXXXXX")
  echo "$count" >"$draft"
  chmod +r -- "$draft"
  ln -- "$draft" "$folder/.parts" 2>/dev/null || [[ -s $folder/.parts ]] || mv -- "$draft" "$folder/.parts"
  rm -f -- "$draft"
fi
count=$(<"$folder/.parts")
((${SLURM_ARRAY_TASK_MAX:-SLURM_ARRAY_TASK_ID} < count)) ||
  refuse "is for $count parts; submit tasks from 0 to $((count - 1)), or name another folder"

printf -v part '%s/part-%05d.h5' "$folder" "$SLURM_ARRAY_TASK_ID"
weft-data tokenize --tokenizer="$1" --output="$part" --shard="$SLURM_ARRAY_TASK_ID/$count" --resume \
  --threads="$SLURM_CPUS_PER_TASK" "${@:3}"
