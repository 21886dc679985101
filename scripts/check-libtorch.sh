#!/usr/bin/env bash
# Usage: scripts/check-libtorch.sh wheel|conda VERSION [ARCHIVE]
# Installs that libtorch (a VERSION such as 2.10, or `newest`) under the cache folder, builds
# examples/outside against it and the archive of scripts/package.sh, and trains on two ranks.
# On x86-64 it also builds xlaunch::xla, and runs the doctor's probe on the CPU plugin.
# A wheel is built with this machine's python3 (or $PYTHON), CMake, compiler and CUDA toolkit.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage && exit; fi
(($# == 2 || $# == 3)) || fail 2 "name a kind and a version, as in: wheel 2.10"
[[ $1 == wheel || $1 == conda ]] || fail 2 "unknown kind \"$1\"; the kinds are wheel and conda"
[[ $2 =~ ^([0-9]+\.[0-9]+(\.[0-9]+)?|newest)$ ]] ||
  fail 2 "\"$2\" is not a version; write one such as 2.10 or 2.10.0, or newest"
(($# == 2)) || [[ -f $3 ]] || fail 2 "$3 is not a file; scripts/package.sh makes the archive"
readonly kind=$1 version=${2#newest} work=$cache/libtorch/$1-$2

# These two set $libtorch and add to $options.
install_wheel() {
  local python=$work/venv/bin/python
  "$python" -m pip --version &>/dev/null || "${PYTHON:-python3}" -m venv --clear "$work/venv"
  "$python" -m pip install --quiet --upgrade --only-binary :all: "torch${version:+==$version.*}"
  libtorch=$("$python" -W ignore -c 'import torch; print(torch.utils.cmake_prefix_path)')
  if "$python" -W ignore -c 'import torch; assert torch.version.cuda' 2>/dev/null; then
    command -v nvcc >/dev/null ||
      fail 1 "this wheel has CUDA, and its CMake files need a CUDA toolkit; put nvcc on PATH"
    # They also need an architecture where there is no GPU, although nothing is compiled for it.
    options+=(-DTORCH_CUDA_ARCH_LIST=9.0)
  fi
}

install_conda() {
  local name=xlaunch-libtorch-${version:-newest}
  printf '%s\n' "name: $name" dependencies: "  - libtorch=${version:-*}=cpu_*" \
    "  - "{gxx=14,cmake,ninja} >"$work/environment.yml"
  # Otherwise the newest of an earlier day would stay.
  if [[ -z $version ]]; then rm -rf "${cache:?}/envs/$name"; fi
  "$repo/scripts/install.sh" "$work/environment.yml"
  libtorch=$cache/envs/$name
  export PATH=$libtorch/bin:$PATH
  options+=(-G Ninja "-DCMAKE_CXX_COMPILER=$libtorch/bin/g++")
}

# train NAME FLAG...: prints the last loss.
train() {
  say "xlaunch run ${*:2}"
  "$work/xlaunch/bin/xlaunch" run --device cpu --hang-timeout 300 "${@:2}" build/train "out/$1" >&2 ||
    fail 1 "training failed; the program is $work/build/train"
  "$work/xlaunch/bin/xlaunch" checkpoint verify "out/$1" >&2 || fail 1 "its checkpoint is damaged"
  sed -n '$s/.*"loss": *\([^,}]*\).*/\1/p' "out/$1/metrics.jsonl"
}

archive=${3:-$("$repo/scripts/package.sh")}
archive=$(realpath "$archive")
mkdir -p "$work"
cd "$work"
rm -rf xlaunch build out
mkdir xlaunch
tar -xzf "$archive" -C xlaunch --strip-components 1

# With no build type nothing is optimised, which compiles soonest.
options=()
say "Installing libtorch $2 ($kind) for $work"
"install_$kind"
if has_pjrt_wheel; then
  "$repo/scripts/install.sh" pjrt
  options+=("-DXLAUNCH_PJRT_INCLUDE_DIR=$pjrt_package/include")
fi
cmake -S xlaunch/share/xlaunch/examples/outside -B build "${options[@]}" \
  "-DCMAKE_PREFIX_PATH=$work/xlaunch;$libtorch"
cmake --build build --parallel "$(parallel_jobs 2500)"

expected=$(train alone -n 1)
awk -v loss="$expected" 'BEGIN { exit !(loss ~ /^[0-9]/ && loss < 0.02) }' ||
  fail 1 "one rank did not learn: its last loss is \"$expected\""
for backend in shm gloo; do
  for sharding in ddp zero3; do
    loss=$(train "$backend-$sharding" -n 2 --backend $backend --sharding $sharding)
    awk -v a="$loss" -v b="$expected" 'BEGIN { exit !(a ~ /^[0-9]/ && (a / b - 1) ^ 2 < 1e-6) }' ||
      fail 1 "two ranks ended with the loss \"$loss\", and one rank with $expected"
  done
done
if has_pjrt_wheel; then
  cmake --build build --parallel "$(parallel_jobs 2500)" --target xlaunch-probe
  xlaunch/bin/xlaunch run -n 2 --pjrt-plugin "$pjrt_package/xla_cpu_pjrt.so" --xla-cache none \
    --device xla build/xlaunch/bin/xlaunch-probe >&2 || fail 1 "the XLA device does not work"
fi
say "libtorch $2 ($kind) works: two ranks end with the loss of one, $expected"
