#!/usr/bin/env bash
# Usage: scripts/test.sh [--full] [PYTEST_ARGUMENT...]
# Installs and builds everything, then runs the C++ tests (ctest) and the black-box tests (pytest).
# Of a wide matrix it runs a sample, which TEST_SEED picks; --full runs all of it.
# With other arguments, such as `-k config`, it runs only pytest, one test at a time.
# The tests in tests/cluster need root and scripts/install-cluster-tools.sh, or are skipped; with
# TEST_REQUIRE_CLUSTER=1 they fail instead.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage && exit; fi

configure cpu
"$repo/scripts/build.sh"
use_checks
"$repo/scripts/install.sh" models
export TEST_MODELS_PYTHON=${TEST_MODELS_PYTHON:-$cache/envs/xlaunch-models/bin/python}
"$repo/scripts/install.sh" tensorboard
export TEST_TENSORBOARD_PYTHON=$cache/envs/xlaunch-tensorboard/bin/python
"$repo/scripts/install.sh" trackers
export TEST_TRACKERS_DIR=$cache/envs/xlaunch-trackers/bin
"$repo/scripts/install.sh" ray
export TEST_RAY_PYTHON=$cache/envs/xlaunch-ray/bin/python
"$repo/scripts/install.sh" jax
export TEST_JAX_PYTHON=$cache/envs/xlaunch-jax/bin/python
"$repo/scripts/install.sh" packaging
export TEST_SHELLS_DIR=$cache/envs/xlaunch-packaging/bin
"$repo/scripts/install.sh" servers
export TEST_SERVERS_DIR=$cache/envs/xlaunch-servers/bin
if has_pjrt_wheel; then
  "$repo/scripts/install.sh" pjrt
  export TEST_PJRT_PLUGIN=$pjrt_package/xla_cpu_pjrt.so
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The XLA device would keep its compiled programs in the user's own cache.
export XDG_CACHE_HOME=$scratch/cache
unset XLAUNCH_XLA_CACHE

cd "$repo"
status=0
pytest=(python -m pytest)
if (($# == 0)) || [[ $* == --full ]]; then
  pytest=(pytest_in_parallel --durations 10)
  say "Running the C++ tests"
  ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout 900 || status=$?
fi
say "Running the black-box tests"
results=$scratch/results.xml
"${pytest[@]}" --junit-xml "$results" "$@" || status=$?
skipped=$(sed -n 's/<skipped [^>]*message="cluster test \([^"]*\)"/\n@\1\n/gp' "$results" |
  sed -n 's/^@//p' | sort | uniq -c)
if [[ -n $skipped ]]; then
  say "Skipped these cluster tests; as root, .ci/run installs what they need and runs them:"
  echo "$skipped" >&2
fi
((status == 0)) || fail "$status" "some tests failed; see above"
