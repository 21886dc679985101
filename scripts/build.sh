#!/usr/bin/env bash
# Usage: scripts/build.sh [--cuda] [TARGET...]
# Installs the dependencies and builds the targets, or everything, into build/bin.
# With --cuda it builds against a CUDA libtorch (11 GB) into build-cuda/bin.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# What compiling one source that includes all of libtorch may take.
readonly compiler_mib=2500

flavour=cpu
targets=()
for argument in "$@"; do
  case $argument in
    --cuda) flavour=cuda ;;
    -h | --help) usage && exit ;;
    -*) fail 2 "unknown option $argument; the only one is --cuda" ;;
    *) targets+=("$argument") ;;
  esac
done

configure "$flavour"
say "Building ${targets[*]:-everything}"
# Ninja has no lock of its own.
flock --close "$build" \
  cmake --build "$build" --parallel "$(parallel_jobs $compiler_mib)" --target "${targets[@]:-all}"
