# shellcheck shell=bash
# What the scripts share. Source it.
set -euo pipefail

say() { echo "==> $*" >&2; }

# fail STATUS MESSAGE...
fail() {
  echo "$(basename "$0"): ${*:2}" >&2
  exit "$1"
}

[[ $(uname -s) == Linux ]] || fail 1 "xlaunch runs on Linux only"
repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=$(realpath -m "${XLAUNCH_CACHE:-$HOME/.cache/xlaunch}")
pjrt_package=$cache/envs/xlaunch-pjrt/xla_plugins/xla_cpu_pjrt

has_pjrt_wheel() { [[ $(uname -m) == x86_64 ]]; }

# Prints the comment that opens the script.
usage() { sed -n '2,/^# shellcheck/{/^# shellcheck/!s/^# //p}' "$0"; }

# parallel_jobs MIB: how many jobs of that size the cores and the memory allow.
parallel_jobs() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores mib file limit period group
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  mib=$(awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo)
  # A container or a batch job may use less than the machine has.
  group=$(sed -n 's/^0:://p' /proc/self/cgroup)
  for file in /sys/fs/cgroup{,"$group"}/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if [[ -r $file ]] && read -r limit <"$file" && [[ $limit != max ]]; then
      mib=$((limit >> 20 < mib ? limit >> 20 : mib))
    fi
  done
  for file in /sys/fs/cgroup{,"$group"}/cpu.max; do
    if [[ -r $file ]] && read -r limit period <"$file" && [[ $limit != max ]]; then
      cores=$((limit / period < cores ? limit / period : cores))
    fi
  done
  local jobs=$((mib / $1 < cores ? mib / $1 : cores))
  echo $((jobs > 1 ? jobs : 1))
}

# Installs the test and lint tools, and puts them first on PATH.
use_checks() {
  "$repo/scripts/install.sh" checks
  export PATH=$cache/envs/xlaunch-checks/bin:$PATH PYTHONNOUSERSITE=1
  unset PYTHONPATH PYTHONHOME
}

# pytest_in_parallel ARGUMENT...: two workers for each core, as the tests wait for much of their time.
pytest_in_parallel() {
  python -m pytest --numprocesses $((2 * $(parallel_jobs 4000))) --maxprocesses 16 \
    --dist loadgroup --no-loadscope-reorder "$@"
}

# configure cpu|cuda [FOLDER CMAKE_OPTION...]: installs $toolchain, puts it on PATH, and configures
# $build.
configure() {
  toolchain=$cache/envs/xlaunch
  build=$repo/${2:-build}
  if [[ $1 == cuda ]]; then
    toolchain+=-cuda
    build+=-cuda
  fi
  "$repo/scripts/install.sh" "$1"
  export PATH=$toolchain/bin:$PATH
  # With a base folder, one clone's objects serve the next.
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$repo

  local options=(
    -S "$repo" -B "$build" -G Ninja
    -DCMAKE_BUILD_TYPE=Release
    "-DCMAKE_PREFIX_PATH=$toolchain"
    "-DCMAKE_CXX_COMPILER=$toolchain/bin/g++"
    "-DCMAKE_CXX_COMPILER_LAUNCHER=$toolchain/bin/ccache"
    -DCMAKE_LINKER_TYPE=MOLD
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
    -DXLAUNCH_BUILD_TESTS=ON
    -DXLAUNCH_WARNINGS_AS_ERRORS=ON
    "-DXLAUNCH_CUDA_HEADERS=$cache/envs/xlaunch-cuda-headers"
  )
  if "$repo/scripts/install.sh" pjrt; then
    options+=("-DXLAUNCH_PJRT_INCLUDE_DIR=$pjrt_package/include")
  else
    say "Going on without xlaunch::xla, which needs PJRT's header from that wheel"
  fi
  options+=("${@:3}")
  if [[ $1 == cuda ]]; then
    # libtorch's CMake files insist on an architecture, although xlaunch has no kernel of its own.
    options+=(-DTORCH_CUDA_ARCH_LIST=9.0 "-DCMAKE_CUDA_COMPILER=$toolchain/bin/nvcc")
  fi
  # CMake's cache would keep paths into an earlier toolchain, so other options start it afresh.
  local stamp=$build/.configured-with
  if [[ ! -f $build/build.ninja || ! -f $stamp || $(<"$stamp") != "${options[*]}" ]]; then
    say "Configuring $build"
    cmake --fresh --log-level=WARNING "${options[@]}"
    echo "${options[*]}" >"$stamp"
  fi
}
