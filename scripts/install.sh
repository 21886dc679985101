#!/usr/bin/env bash
# Usage: scripts/install.sh ENVIRONMENT...
# Installs dependencies from conda-forge and PyPI under ${XLAUNCH_CACHE:-~/.cache/xlaunch}/envs. The
# other scripts call it themselves. It does nothing while an environment matches its file.
# An ENVIRONMENT is a name from docs/building.md, or a .yml file.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly rattler_version=0.30

first_conda_tool() {
  local tool
  for tool in micromamba mamba conda; do
    if command -v "$tool"; then return; fi
  done
}

first_recent_python() {
  local python
  for python in python3 python3.{14,13,12,11,10} python; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  fail 1 "found neither micromamba, mamba, conda nor Python 3.10 or later; install one of them"
}

# install_with_python PREFIX SPEC...
install_with_python() {
  local python packages=$cache/bootstrap/py-rattler-$rattler_version
  python=$(first_recent_python)
  if ! PYTHONPATH=$packages "$python" -S -c 'import rattler' 2>/dev/null; then
    say "No conda tool is on PATH; getting py-rattler from PyPI"
    # Debian ships pip and venv apart from Python, and either will do.
    local python_with_pip=$python
    if ! "$python" -m pip --version &>/dev/null; then
      "$python" -m venv --clear "$cache/bootstrap/venv" >&2 ||
        fail 1 "$python has neither pip nor venv; install one of them, or micromamba"
      python_with_pip=$cache/bootstrap/venv/bin/python
    fi
    PIP_ROOT_USER_ACTION=ignore PIP_REQUIRE_VIRTUALENV=false "$python_with_pip" -m pip install \
      --quiet --no-user --upgrade --only-binary :all: --target "$packages" \
      "py-rattler==$rattler_version.*"
  fi
  PYTHONPATH=$packages "$python" "$repo/scripts/install_with_rattler.py" "$cache/rattler" "$@"
}

# keep_licences PREFIX: conda leaves them in its download cache, and the archive needs some.
keep_licences() {
  local record unpacked package
  for record in "$1"/conda-meta/*.json; do
    unpacked=$(sed -n 's/.*"extracted_package_dir": *"\([^"]*\)".*/\1/p' "$record")
    [[ -d $unpacked/info/licenses ]] || continue
    package=${record##*/}
    mkdir -p "$1/share/licenses"
    cp -RTf "$unpacked/info/licenses" "$1/share/licenses/${package%-*-*}"
  done
}

# install_environment FILE
install_environment() {
  local prefix wanted specs tool
  prefix=$cache/envs/$(sed -n 's/^name: //p' "$1")
  wanted=$(sed -n '/^dependencies:/,$s/^ *- *\([^ #]*\).*/\1/p' "$1")
  local stamp=$prefix/conda-meta/xlaunch-specs
  if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then return; fi

  mkdir -p "$prefix/conda-meta" || fail 1 "set XLAUNCH_CACHE to a folder that you can write to"
  exec 9>"$cache/install.lock"
  flock 9
  if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then # another script was installing it
    exec 9>&-
    return
  fi
  say "Installing ${1#"$repo/"} into $prefix"
  # This makes an empty environment, so one command serves a new, an old and an interrupted one.
  touch "$prefix/conda-meta/history"
  rm -f "$stamp"
  mapfile -t specs <<<"$wanted"
  tool=$(first_conda_tool)
  if [[ -n $tool ]]; then
    CONDA_NUMBER_CHANNEL_NOTICES=0 "$tool" install --yes --prefix "$prefix" \
      --override-channels --channel conda-forge "${specs[@]}" ||
      fail 1 "$tool could not install the packages; mend what it reports, and run this again"
  else
    install_with_python "$prefix" "${specs[@]}"
  fi
  keep_licences "$prefix"
  echo "$wanted" >"$stamp"
  exec 9>&-
}

install_pjrt() {
  has_pjrt_wheel || fail 1 "the wheel xla-cpu-pjrt exists for x86-64 only, and this is $(uname -m)"
  install_environment "$repo/environments/pjrt.yml"
  local prefix=$cache/envs/xlaunch-pjrt wanted=$repo/environments/pjrt.txt
  if cmp -s "$wanted" "$prefix/pjrt.txt"; then return; fi

  exec 9>"$cache/install.lock"
  flock 9
  if ! cmp -s "$wanted" "$prefix/pjrt.txt"; then # unless another script was installing it
    say "Installing environments/pjrt.txt into $prefix"
    PIP_ROOT_USER_ACTION=ignore PIP_REQUIRE_VIRTUALENV=false "$prefix/bin/python" -I -m pip install \
      --quiet --no-user --upgrade --only-binary :all: --target "$prefix" --requirement "$wanted" ||
      fail 1 "pip could not install xla-cpu-pjrt; mend what it reports, and run this again"
    cp "$wanted" "$prefix/pjrt.txt"
  fi
  exec 9>&-
}

readonly names="cpu, cuda, cuda-headers, pjrt, checks, models, tensorboard, trackers, ray, jax, packaging, servers, peers or cuda-peers"
(($# > 0)) || fail 2 "name an environment: $names"
for environment in "$@"; do
  case $environment in
    cpu) install_environment "$repo/environment.yml" ;;
    checks | models | tensorboard | trackers | ray | jax | packaging | peers | servers)
      install_environment "$repo/environments/$environment.yml"
      ;;
    pjrt) install_pjrt ;;
    *.yml) install_environment "$environment" ;;
    # The override lets a machine with no GPU driver, such as a login node, install it.
    cuda | cuda-peers) CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-12.9} \
      install_environment "$repo/environments/$environment.yml" ;;
    # Nothing in it is run, so the driver does not matter.
    cuda-headers) CONDA_OVERRIDE_CUDA=13 install_environment "$repo/environments/$environment.yml" ;;
    -h | --help) usage ;;
    *) fail 2 "unknown environment \"$environment\"; name $names" ;;
  esac
done >&2
