#!/usr/bin/env bash
# Usage: scripts/gpu-check.sh [--pack | --build-only]
# Builds the runtime against the torch wheel that `python3` (or $PYTHON) imports, and runs its tests
# and train_gpt on every GPU. It uses no network, and needs CMake, a C++ compiler and nvcc.
#   --pack        first, on a machine with a network: puts the launcher and the header-only
#                 dependencies in build-kit/, to be copied along with the checkout
#   --build-only  stops after the build, which needs no GPU
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd "$repo"
readonly kit=$repo/build-kit gpu_build=$repo/build-gpu python=${PYTHON:-python3}

pack() {
  configure cpu
  scripts/build.sh xlaunch
  rm -rf "$kit"
  mkdir -p "$kit"
  (cd "$toolchain" && cp -rL --parents include/{CLI,doctest} lib/cmake/doctest \
    share/cmake/CLI11 "$kit")
  cp "$build/bin/xlaunch" "$kit"
  say "Copy build-kit/ with the checkout, and run this script there"
}

build_against_wheel() {
  [[ -d $kit ]] || fail 2 "build-kit/ is missing; run this with --pack on a machine with a network"
  local torch
  torch=$("$python" -c 'import torch; assert torch.version.cuda; print(torch.utils.cmake_prefix_path)') ||
    fail 2 "$python has no CUDA torch; set PYTHON to one that has"
  cmake -S . -B "$gpu_build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    "-DCMAKE_PREFIX_PATH=$torch;$kit" -DTORCH_CUDA_ARCH_LIST=9.0 \
    -DXLAUNCH_BUILD_LAUNCHER=OFF -DXLAUNCH_BUILD_TESTS=ON
  cmake --build "$gpu_build" --parallel "$(parallel_jobs 2500)" --target runtime_tests train_gpt bench_step
}

failed=()
# on_gpus RANKS BACKEND [FLAG...] PROGRAM [ARGUMENT...]
on_gpus() {
  say "$*"
  "$kit/xlaunch" run --device cuda --hang-timeout 120 -n "$1" --backend "${@:2}" || failed+=("$*")
}

case ${1:-} in
  --pack) pack; exit ;;
  -h | --help) usage && exit ;;
  "" | --build-only) build_against_wheel ;;
  *) fail 2 "unknown option $1; the options are --pack and --build-only" ;;
esac
if [[ ${1:-} == --build-only ]]; then exit; fi

gpus=$("$python" -c 'import torch; print(torch.cuda.device_count())')
((gpus > 0)) || fail 1 "the build is done, but there is no GPU to test it on"
ranks=$((gpus < 4 ? gpus : 4))
on_gpus "$ranks" nccl "$gpu_build/bin/runtime_tests"
on_gpus 2 gloo "$gpu_build/bin/runtime_tests"
for precision in fp32 bf16 fp16; do
  for sharding in ddp zero3; do
    on_gpus "$ranks" nccl --precision $precision --sharding $sharding "$gpu_build/bin/train_gpt" \
      --data docs --out "$(mktemp -d "$gpu_build/out-XXXXXX")" --steps 100
  done
done
say "Comparing steps with PyTorch's"
"$python" tests/bench/compare.py --device cuda --ranks $((gpus < 2 ? gpus : 2)) --rounds 3 \
  --seconds 0.5 --bin "$gpu_build/bin" --launcher "$kit/xlaunch" || failed+=("the benchmark")
((${#failed[@]} == 0)) || fail 1 "failed:$(printf '\n  %s' "${failed[@]}")"
say "All passed on $gpus GPU(s)"
