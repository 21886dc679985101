#!/usr/bin/env bash
# Usage: scripts/sanitize.sh [address|thread]...
# address: runs the launcher's and lib's tests under AddressSanitizer and UBSan.
# thread: runs the shared-memory protocol under ThreadSanitizer. The default is both.
# Each builds into build-sanitize/NAME, without libtorch. A report from any process fails the run.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly compiler_mib=1500

# build_with NAME FLAGS [CMAKE_OPTION...]
build_with() {
  configure cpu "build-sanitize/$1" -DCMAKE_BUILD_TYPE=None -DXLAUNCH_BUILD_RUNTIME=OFF \
    "-DCMAKE_CXX_FLAGS=-g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS $2" "${@:3}"
  say "Building $build"
  cmake --build "$build" --parallel "$(parallel_jobs $compiler_mib)"
}

# Reports go to files, because a test may capture a child's output, or expect it to fail.
run_watched() {
  local reports=$build/reports status=0
  rm -rf "$reports"
  mkdir "$reports"
  local log="log_path='$reports/report'"
  ASAN_OPTIONS=$log UBSAN_OPTIONS=$log:print_stacktrace=1 TSAN_OPTIONS=$log:halt_on_error=1 \
    "$@" || status=$?
  if [[ -n $(ls -A "$reports") ]]; then
    tail -v -n +1 "$reports"/* >&2
    fail 1 "a sanitizer reported the above, which is kept in $reports"
  fi
  ((status == 0)) || fail "$status" "some tests failed; see above"
}

check_address() {
  # As shared libraries, GCC's two sanitizers keep separate state, and UBSan ignores log_path.
  build_with address "-O0 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all" \
    "-DCMAKE_EXE_LINKER_FLAGS=-static-libasan -static-libubsan" -DXLAUNCH_HAS_STATIC_LIBSTDCXX=OFF
  use_checks
  run_watched ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout 900 -R '^unit$'
  # ASan keeps freed memory back, so the bound on memory cannot hold. UBSan needs a free descriptor,
  # which the test of an error of the launcher takes away.
  XLAUNCH_TEST_BIN_DIR=$build/bin run_watched pytest_in_parallel tests/apps \
    --ignore tests/apps/launch/test_run_torch.py -k "not memory_stays_bounded and not error_of_the_launcher"
}

check_thread() {
  build_with thread "-O1 -fsanitize=thread" -DXLAUNCH_BUILD_LAUNCHER=OFF
  run_watched "$build/bin/shm_tests"
}

(($# > 0)) || set -- address thread
for argument in "$@"; do
  case $argument in
    address | thread) ;;
    -h | --help) usage && exit ;;
    *) fail 2 "unknown check $argument; choose address or thread" ;;
  esac
done

cd "$repo"
for check in "$@"; do
  if [[ $check == address ]]; then check_address; else check_thread; fi
done
say "The sanitizers reported nothing"
