#!/usr/bin/env bash
# Usage: scripts/demo.sh
# Installs and builds what it needs, then trains a small GPT on docs/ with two processes.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

case ${1:-} in
  "") ;;
  -h | --help) usage && exit ;;
  *) fail 2 "it takes no arguments; for a run of your own, see build/bin/train_gpt --help" ;;
esac

"$repo/scripts/build.sh" xlaunch train_gpt

cd "$repo"
out=$(mktemp -d build/demo-XXXXXX)
training=(build/bin/xlaunch run -n 2 --device cpu
  build/bin/train_gpt --data "$repo/docs" --out "$out" --steps 300)
say "${training[*]}"
exec "${training[@]}"
