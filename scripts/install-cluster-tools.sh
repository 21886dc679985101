#!/usr/bin/env bash
# Usage: scripts/install-cluster-tools.sh
# As root on Debian or Ubuntu, installs the system packages that tests/cluster needs: SLURM, munge,
# OpenSSH, Open MPI and iproute2; and gdb, for the tests of --debug-rank. It starts and enables no
# service; the tests start their own.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

readonly packages=(gdb hostname iproute2 munge openmpi-bin openssh-client openssh-server
  slurm-client slurmctld slurmd)
readonly policy=/usr/sbin/policy-rc.d

case ${1:-} in
  "") ;;
  -h | --help) usage && exit ;;
  *) fail 2 "it takes no arguments" ;;
esac
command -v apt-get >/dev/null || fail 1 "there is no apt-get; install the likes of ${packages[*]}"

missing=()
for package in "${packages[@]}"; do
  state=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $state == installed ]] || missing+=("$package")
done
if ((${#missing[@]} == 0)); then exit; fi
((EUID == 0)) || fail 1 "only root can install ${missing[*]}"

say "Installing ${missing[*]}"
# A package asks this file before it starts its service. A machine that has one keeps its own rule.
if [[ ! -e $policy ]]; then
  trap 'rm -f "$policy"' EXIT
  printf '#!/bin/sh\nexit 101\n' >"$policy"
  chmod +x "$policy"
fi
export DEBIAN_FRONTEND=noninteractive
apt-get update --quiet
apt-get install --quiet --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"

# Otherwise they would start at the next boot.
if [[ -d /run/systemd/system ]]; then
  for package in "${missing[@]}"; do
    case $package in
      munge | slurmctld | slurmd) systemctl disable "$package" ;;
      openssh-server) systemctl disable ssh ;;
    esac
  done
fi
