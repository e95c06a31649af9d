#!/usr/bin/env bash
# Installs what is missing, builds weft, trains a small Llama on a GPU or else on two CPU ranks, and prints what it wrote.
#
#   jobs/quickstart.sh [TEXT_FILE]
#
# Without a file it trains on Debian's fortunes. WEFT_QUICKSTART_SECONDS sets how long it trains (120; 20 on a GPU).
set -euo pipefail

refuse() { echo "quickstart: $1" >&2; exit 2; }
if [[ ${1:-} == -h || ${1:-} == --help ]]; then sed -n '2,6s/^# \{0,1\}//p' "$0"; exit 0; fi
(($# <= 1)) || refuse "give one text file, or none"
[[ ${WEFT_QUICKSTART_SECONDS:-1} =~ ^[1-9][0-9]*$ ]] || refuse "WEFT_QUICKSTART_SECONDS must be a whole number of seconds"
text=
if (($# == 1)); then
  [[ -f $1 && -r $1 ]] || refuse "$1: is not a file that can be read; check the path"
  text=$(realpath -- "$1")
fi

cd "$(dirname "$0")/.."
groups=(build)
[[ -n $text ]] || groups+=(quickstart)
tools/dev/install-packages "${groups[@]}"

device=cpu
without_gpu() { device=cpu; echo "quickstart: there is an NVIDIA GPU, but $1. Training on the CPU." >&2; }
if cards=$(nvidia-smi -L 2>&1) && [[ $cards == GPU* ]]; then
  device=cuda
elif grep -qs '^pci:v000010DE.*bc03' /sys/bus/pci/devices/*/modalias; then # NVIDIA's, and a display controller
  without_gpu "nvidia-smi does not list it; install its driver"
elif command -v nvidia-smi >/dev/null; then
  echo "quickstart: nvidia-smi lists no GPU (${cards%%$'\n'*}). Training on the CPU." >&2
fi

build() { cmake --preset release -DWEFT_TESTS=OFF -DWEFT_CUDA="$1" --log-level=NOTICE && cmake --build --preset release; }
if [[ $device == cuda ]] && ! build AUTO; then without_gpu "weft does not build with this CUDA toolkit"; fi
[[ $device == cuda ]] || build OFF

mkdir -p runs
run=$(mktemp -d "runs/quickstart-$(date +%Y%m%d-%H%M%S)-XXX")
data=(--data.train "$text")
if [[ -z $text ]]; then
  fortunes=/usr/share/games/fortunes
  [[ -d $fortunes ]] || refuse "$fortunes is missing; give a text file to train on"
  as_prose() { LC_ALL=C tr -cd '\11\12\40-\176' | sed 's/^%$//'; }
  find "$fortunes" -maxdepth 1 -type f ! -name '*.*' ! -name '*art' ! -name wisdom -print0 | LC_ALL=C sort -z |
    xargs -0 cat | as_prose >"$run/train.txt"
  as_prose <"$fortunes/wisdom" >"$run/held-out.txt"
  data=(--data.train "$run/train.txt" --data.eval "$run/held-out.txt")
fi

train() {
  local launch=(mpirun --oversubscribe --bind-to none -np 2)
  ((EUID != 0)) || launch+=(--allow-run-as-root)
  [[ $device == cpu ]] || launch=() # the model is too small for a second GPU to help
  "${launch[@]}" build/bin/weft-train jobs/quickstart.toml --train.device "$device" "${data[@]}" "$@"
}
metric() { sed -E "s/.*\"$1\":([^,}]*).*/\\1/" "$2/metrics.jsonl"; }

# A few steps show whether the GPU works, and how many this machine takes in the time.
trial() { rm -rf "$run/trial" && train --train.steps 21 --output.dir "$run/trial" >/dev/null; }
if [[ $device == cuda ]] && ! trial; then without_gpu "weft cannot train on it, for the reason above"; fi
[[ $device == cuda ]] || trial
declare -A default_seconds=([cpu]=120 [cuda]=20)
seconds=${WEFT_QUICKSTART_SECONDS:-${default_seconds[$device]}}
steps=$(metric step_seconds "$run/trial" | LC_ALL=C sort -g |
  LC_ALL=C awk -v seconds="$seconds" 'NR == 11 { printf "%d", 10 * (1 + int(seconds / $1 / 10)) }')
rm -r "$run/trial"

echo
train --train.steps "$steps" --optimizer.warmup $((steps / 20)) --eval.every $((steps / 5)) --output.dir "$run"
echo
metric loss "$run" |
  LC_ALL=C awk 'NR == 1 { first = $1 } END { printf "The loss went from %.2f at step 1 to %.2f at step %d.", first, $1, NR }'
printf ' The model writes:\n\n'
build/bin/weft-sample "$run" --device "$device" --prompt "The " --tokens 400 --temperature 0.7 --top-k 20
printf '\nFor more: cd %q && build/bin/weft-sample %q --prompt "Once " --temperature 0.7\n' "$PWD" "$run"
