#!/usr/bin/env bash
# Usage: scripts/lint.sh [--cuda] [FILE...]
# Checks the files, or all code, with clang-format, clang-tidy, ruff, mypy, shellcheck and actionlint,
# and that includes run only down the layers.
# clang-tidy checks what the build compiles, with its flags; with --cuda, that is the CUDA build.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly nccl_backend=runtime/comm/nccl/nccl_backend.cpp
readonly clang_tidy_mib=2000

flavour=cpu
named=()
for argument in "$@"; do
  case $argument in
    --cuda) flavour=cuda ;;
    -h | --help) usage && exit ;;
    -*) fail 2 "unknown option $argument; the only one is --cuda" ;;
    *)
      [[ -f $argument ]] || fail 2 "$argument is not a file"
      named+=("$(realpath --relative-to="$repo" "$argument")")
      ;;
  esac
done
cd "$repo"

# Prints the files to check whose names match an extended regular expression.
files_matching() {
  if ((${#named[@]} > 0)); then printf '%s\n' "${named[@]}"; else echo "$all_files"; fi |
    { grep -E "$1" || true; }
}

# Prints the sources through which clang-tidy sees a file: itself, or those that include it.
sources_for() {
  if [[ $1 == *.cpp ]]; then
    echo "$1"
    return
  fi
  local include="^#include [\"<](.*/)?${1##*/}[\">]" code includers includer
  mapfile -t code < <(grep -E '\.(cpp|h)$' <<<"$all_files")
  mapfile -t includers < <(grep -lE "$include" "${code[@]}" | grep -vxF "$1")
  if printf '%s\n' "${includers[@]}" | grep '\.cpp$'; then return; fi
  for includer in "${includers[@]}"; do sources_for "$includer"; done
}

# Without names it prints every source, the most recently changed first.
sources_to_tidy() {
  local file
  if ((${#named[@]} > 0)); then
    for file in "${cpp[@]}"; do sources_for "$file"; done | sort -u
  else
    {
      git diff --name-only HEAD
      git log --max-count=20 --format= --name-only
      echo "$all_files"
    } | grep -xFf <(files_matching '\.cpp$') | awk '!seen[$0]++'
  fi
}

tidy() {
  local options=(--build "$build" --jobs "$(parallel_jobs $clang_tidy_mib)")
  # A group hides a missing include, so the latest changes are checked alone too.
  if ((${#named[@]} == 0)); then options+=(--combine --also-alone 4); fi
  # The toolchain's GCC searches its include folder unasked, so CMake does not name it.
  python scripts/tidy.py "${options[@]}" "--extra-arg=-idirafter$toolchain/include" \
    --extra-arg=-Wno-unknown-warning-option "$@"
}

failed=()
# check NAME COMMAND... -- FILE...: runs the command on the files, if there are any.
check() {
  local name=$1 command=()
  shift
  while [[ $1 != -- ]]; do command+=("$1") && shift; done
  shift
  if (($# == 0)); then return; fi
  say "$name: $# file(s)"
  "${command[@]}" "$@" || failed+=("$name")
}

all_files=$(git ls-files --cached --others --exclude-standard | grep -vxFf <(git ls-files --deleted))
mapfile -t cpp < <(files_matching '\.(cpp|h)$')
mapfile -t python < <(files_matching '\.py$')
mapfile -t typed_python < <(files_matching '\.py$' | grep -Ev '^(tests|python)/')
mapfile -t ray_driver < <(files_matching '^python/.*\.py$')
mapfile -t shell < <(files_matching '\.(sh|bash|sbatch)$|^\.ci/run$')
mapfile -t workflows < <(files_matching '^\.github/workflows/')
mapfile -t sources < <(sources_to_tidy)

if ((${#sources[@]} > 0)); then
  configure "$flavour"
  # CI lints everything beside scripts/build.sh. A few files need not wait for a build.
  lock=()
  if ((${#named[@]} == 0)); then lock=(flock --close "$build"); fi
  "${lock[@]}" cmake --build "$build" --target build.ninja >/dev/null # lists the sources added since
fi
use_checks
if ((${#ray_driver[@]} > 0)); then "$repo/scripts/install.sh" ray; fi
if ((${#workflows[@]} > 0)); then "$repo/scripts/install.sh" packaging; fi

check clang-format clang-format --dry-run --Werror -- "${cpp[@]}"
check ruff ruff check --quiet -- "${python[@]}"
check "ruff format" ruff format --quiet --diff -- "${python[@]}"
check mypy mypy --no-error-summary -- "${typed_python[@]}"
check "mypy with Ray" mypy --no-error-summary --no-warn-unused-configs \
  --python-executable "$cache/envs/xlaunch-ray/bin/python" -- "${ray_driver[@]}"
check shellcheck shellcheck --external-sources -- "${shell[@]}"
check actionlint "$cache/envs/xlaunch-packaging/bin/actionlint" -- "${workflows[@]}"
if [[ $flavour == cpu && " ${sources[*]} " == *" $nccl_backend "* ]]; then
  "$repo/scripts/install.sh" cuda-headers
  say "Compiling $nccl_backend against CUDA's and NCCL's headers"
  "${lock[@]}" cmake --build "$build" --target nccl_backend_check || failed+=("$nccl_backend")
fi
# One file can close a circle, so all are checked.
if ((${#sources[@]} > 0)); then
  mapfile -t layered < <(grep -E '^(apps|lib|runtime)/.*\.(cpp|h)$' <<<"$all_files")
  check layers python scripts/layers.py "$build/layers.txt" -- "${layered[@]}"
fi
check clang-tidy tidy -- "${sources[@]}"

((${#failed[@]} == 0)) || fail 1 "failed: ${failed[*]}"
say "Lint is clean"
