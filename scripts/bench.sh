#!/usr/bin/env bash
# Usage: scripts/bench.sh [OPTION...]
# Installs PyTorch, accelerate and JAX, runs them and xlaunch in turns, and prints the tables of
# docs/performance.md. It takes about 20 minutes, and wants an idle machine. The options go to
# the CPU's run of tests/bench/compare.py: `--chart docs/steps.svg` also draws the chart.
# If it finds a GPU, it then compares the steps there too.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage && exit; fi

"$repo/scripts/build.sh" xlaunch bench_step bench_all_reduce bench_loader exported_cases train_lra >&2
"$repo/scripts/install.sh" peers models
unset PYTHONPATH PYTHONHOME
export PYTHONNOUSERSITE=1
"$cache/envs/xlaunch-peers/bin/python" "$repo/tests/bench/compare.py" "$@"
"$cache/envs/xlaunch-peers/bin/python" "$repo/tests/bench/scaling.py"
"$cache/envs/xlaunch-peers/bin/python" "$repo/tests/bench/lengths.py"
"$cache/envs/xlaunch-models/bin/python" "$repo/tests/bench/exported.py"
if has_pjrt_wheel; then
  "$repo/scripts/install.sh" jax pjrt
  "$cache/envs/xlaunch-jax/bin/python" "$repo/tests/bench/xla.py" "$pjrt_package/xla_cpu_pjrt.so"
fi

gpus=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true)
if ((gpus > 0)); then
  "$repo/scripts/build.sh" --cuda bench_step >&2
  "$repo/scripts/install.sh" cuda-peers
  "$cache/envs/xlaunch-cuda-peers/bin/python" "$repo/tests/bench/compare.py" --device cuda \
    --ranks $((gpus < 2 ? gpus : 2)) --bin "$repo/build-cuda/bin" --launcher "$repo/build/bin/xlaunch"
fi
