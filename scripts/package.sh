#!/usr/bin/env bash
# Usage: scripts/package.sh
# Builds the launcher and the library, packs them into an archive in build/, and prints its path.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

case ${1:-} in
  "") ;;
  -h | --help) usage && exit ;;
  *) fail 2 "it takes no arguments" ;;
esac

{
  configure cpu
  libraries=(xlaunch_runtime xlaunch_exported)
  if [[ -d $pjrt_package ]]; then libraries+=(xlaunch_xla); fi
  "$repo/scripts/build.sh" xlaunch "${libraries[@]}"
  cpack --config "$build/CPackConfig.cmake" -B "$build"
} >&2
echo "$build/$(sed -n 's/^set(CPACK_PACKAGE_FILE_NAME "\(.*\)")$/\1/p' "$build/CPackConfig.cmake").tar.gz"
