name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A new libtorch can break the build without a commit.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

env:
  XLAUNCH_CACHE: /tmp/xlaunch

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /tmp/xlaunch/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      # The cluster tests need root.
      - run: sudo --preserve-env=XLAUNCH_CACHE .ci/run
      - run: sudo chown -R "$USER" . "$XLAUNCH_CACHE"
      - run: scripts/package.sh
      - uses: actions/upload-artifact@v4
        with:
          name: archive
          path: build/xlaunch-*.tar.gz
          if-no-files-found: error

  libtorch:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kind: [conda, wheel]
        version: ["2.10", newest]
    container:
      # PyPI's wheels need a CUDA toolkit.
      image: ${{ matrix.kind == 'wheel' && 'nvidia/cuda:13.0.0-devel-ubuntu24.04' || 'ubuntu:24.04' }}
    steps:
      - run: apt-get update && apt-get install --yes ca-certificates cmake g++ git make python3-venv
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: archive
      - run: scripts/check-libtorch.sh ${{ matrix.kind }} ${{ matrix.version }} xlaunch-*.tar.gz
