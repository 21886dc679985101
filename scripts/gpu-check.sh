#!/usr/bin/env bash
# Usage: scripts/gpu-check.sh [--results FOLDER] [--pjrt-plugin FILE] [--simulated] [STAGE...]
#        scripts/gpu-check.sh --pack
# Checks the runtime on this machine's GPUs; one is enough, and no network is used. Each stage is
# stopped after 8 minutes, and one that fails does not stop the rest. By default all run:
#   build     against the torch wheel that `python3` (or $PYTHON) imports, with CMake and nvcc
#   nccl      the runtime's C++ tests and train_gpt, on 2 and 4 ranks
#   parity    train_gpt's losses beside the CPU's, under each sharding and precision
#   recovery  a killed rank, a hang and a resume
#   bench     the time of a step, beside PyTorch's and accelerate's
#   xla       train_gpt's losses on JAX's CUDA plugin beside the CPU's, on 1 and 2 ranks
# Options:
#   --results FOLDER  for STAGE.log and summary.txt; by default build-gpu/results
#   --pjrt-plugin FILE  for `xla`; by default that Python's jax-cuda13-pjrt or jax-cuda12-pjrt
#   --simulated       rehearses on one simulated GPU, and `xla` on the CPU plugin, with the programs
#                     of scripts/build.sh
#   --pack            first, on a machine with a network: puts the launcher and the header-only
#                     dependencies in build-kit/, to be copied along with the checkout
#   --build-only      the same as the stage `build`, which needs no GPU
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly kit=$repo/build-kit gpu_build=$repo/build-gpu python=${PYTHON:-python3}
readonly programs=(runtime_tests train_gpt bench_step)
readonly stage_seconds=470

pack() {
  configure cpu
  "$repo/scripts/build.sh" xlaunch
  rm -rf "$kit"
  mkdir -p "$kit"
  (cd "$toolchain" && cp -rL --parents include/{CLI,doctest,nlohmann} lib/cmake/doctest \
    share/cmake/{CLI11,nlohmann_json} "$kit")
  cmake --install "$build/apps/symbolize" --prefix "$kit" --strip
  cp "$build/bin/xlaunch" "$kit/bin"
  if [[ -d $pjrt_package ]]; then cp "$pjrt_package/include/pjrt_c_api.h" "$kit/include"; fi
  say "Copy build-kit/ with the checkout, and run this script there"
}

# Runs a command for as long as the stage has left, in a process group that ends with it.
in_time() {
  timeout --kill-after 5 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@" &
  trap 'kill $!' INT TERM
  wait $!
}

build_against_wheel() {
  [[ -d $kit ]] || fail 2 "build-kit/ is missing; run this with --pack on a machine with a network"
  local torch
  torch=$("$python" -c 'import torch; assert torch.version.cuda; print(torch.utils.cmake_prefix_path)') ||
    fail 2 "$python has no CUDA torch; set PYTHON to one that has"
  in_time cmake -S "$repo" -B "$gpu_build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    "-DCMAKE_PREFIX_PATH=$torch;$kit" -DTORCH_CUDA_ARCH_LIST=9.0 \
    -DXLAUNCH_BUILD_LAUNCHER=OFF -DXLAUNCH_BUILD_TESTS=ON &&
    in_time cmake --build "$gpu_build" --parallel "$(parallel_jobs 2500)" --target "${programs[@]}"
}

# Prints nothing if there is none.
find_plugin() {
  if [[ $simulated == yes ]]; then
    if [[ -d $pjrt_package ]]; then echo "$pjrt_package/xla_cpu_pjrt.so"; fi
    return
  fi
  "$python" -c 'import pathlib, sys
plugins = "jax_plugins/xla_cuda*/xla_cuda_plugin.so"
print(max((file for folder in sys.path for file in pathlib.Path(folder).glob(plugins)), default=""))' || true
}

explain_missing_plugin() {
  if [[ $simulated == yes ]]; then
    echo "The CPU plugin is not installed; run scripts/install.sh pjrt"
    return
  fi
  cat <<EOF
$python has no PJRT plugin for CUDA. Bring the one for the CUDA of its torch, 12 or 13:
  pip download --no-deps --dest build-kit jax-cuda13-pjrt     # with a network, after --pack
  $python -m pip install --no-index build-kit/jax_cuda*.whl   # here
Or name its xla_cuda_plugin.so with --pjrt-plugin FILE.
EOF
}

run_stage() {
  local deadline=$((SECONDS + stage_seconds)) bin=${XLAUNCH_TEST_BIN_DIR:-$repo/build/bin}
  # It leaves itself the time to say what it has not run.
  local check=("$repo/tests/gpu/check.py" "$1" --seconds $((stage_seconds - 20)))
  if [[ $1 == xla ]]; then check+=(--pjrt-plugin "$plugin"); fi
  case $1-$simulated in
    build-no) build_against_wheel ;;
    build-yes) in_time "$repo/scripts/build.sh" xlaunch mock_nvml train_gpt "${programs[@]/#/sim_}" ;;
    xla-yes)
      in_time "$repo/scripts/with-simulated-gpus.sh" 1 "$python" "${check[@]}" --simulated \
        --launcher "$bin/xlaunch" --bin "$bin"
      ;;
    *-no) in_time "$python" "${check[@]}" --launcher "$kit/bin/xlaunch" --bin "$gpu_build/bin" ;;
    *-yes)
      in_time "$repo/scripts/with-simulated-gpus.sh" 1 "$python" "${check[@]}" --simulated \
        --launcher "$bin/xlaunch" --bin "$bin/sim"
      ;;
  esac
}

results=$gpu_build/results
simulated=no
plugin=
stages=()
while (($# > 0)); do
  case $1 in
    --pack) pack; exit ;;
    -h | --help) usage && exit ;;
    --results)
      [[ -n ${2:-} ]] || fail 2 "--results takes a folder"
      results=$2
      shift
      ;;
    --pjrt-plugin)
      [[ -f ${2:-} ]] || fail 2 "--pjrt-plugin takes a plugin's .so file"
      plugin=$2
      shift
      ;;
    --simulated) simulated=yes ;;
    --build-only) stages+=(build) ;;
    build | nccl | parity | recovery | bench | xla) stages+=("$1") ;;
    *) fail 2 "unknown argument $1; the stages are build, nccl, parity, recovery, bench and xla" ;;
  esac
  shift
done
((${#stages[@]} > 0)) || stages=(build nccl parity recovery bench xla)

mkdir -p -- "$results"
failed=()
for stage in "${stages[@]}"; do
  say "Stage $stage"
  if [[ $stage == xla && -z ${plugin:=$(find_plugin)} ]]; then
    explain_missing_plugin | tee -- "$results/xla.log"
    echo "xla: NOT RUN, as there is no PJRT plugin" >>"$results/summary.txt"
    failed+=(xla)
    continue
  fi
  began=$SECONDS verdict=passed
  run_stage "$stage" 2>&1 | tee -- "$results/$stage.log" || { verdict=FAILED && failed+=("$stage"); }
  case $stage-$simulated in
    xla-*) verdict+=" on ${plugin##*/}" ;;
    *-yes) verdict+=" on a simulated GPU" ;;
  esac
  echo "$stage: $verdict, in $((SECONDS - began)) s" >>"$results/summary.txt"
done
cat -- "$results/summary.txt"
((${#failed[@]} == 0)) || fail 1 "not passed: ${failed[*]}; the logs are in $results"
