#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. Arguments go to CTest, as in: tests/run.sh -L reference
# WEFT_PRESET=sanitizers runs them under the address and undefined-behaviour sanitizers.
set -euo pipefail
cd "$(dirname "$0")/.."
preset=${WEFT_PRESET:-release}

tools/dev/install-packages build test
cuda=AUTO
[[ $preset == release ]] || cuda=OFF
cmake --preset "$preset" -DWEFT_TESTS=ON -DWEFT_CUDA="${WEFT_CUDA:-$cuda}" -DWEFT_ARROW="${WEFT_ARROW:-AUTO}" --log-level=NOTICE
cmake --build --preset "$preset"
ctest --preset "$preset" --parallel "$(nproc)" "$@"
