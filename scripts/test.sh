#!/usr/bin/env bash
# Usage: scripts/test.sh [PYTEST_ARGUMENT...]
# Installs and builds everything, then runs the C++ tests (ctest) and the black-box tests (pytest).
# With arguments, such as `-k config`, it runs only pytest.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage && exit; fi

configure cpu
"$repo/scripts/build.sh"
use_checks
"$repo/scripts/install.sh" tensorboard
export TEST_TENSORBOARD_PYTHON=$cache/envs/xlaunch-tensorboard/bin/python

cd "$repo"
status=0
if (($# == 0)); then
  say "Running the C++ tests"
  ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout 900 || status=$?
fi
say "Running the black-box tests"
python -m pytest "$@" || status=$?
((status == 0)) || fail "$status" "some tests failed; see above"
