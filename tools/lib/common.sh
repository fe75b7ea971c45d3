# shellcheck shell=bash
# What every script shares: the checkout's root, messages, and installing missing packages.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
# shellcheck disable=SC2034  # For the scripts that source this file.
cache_root=${XDG_CACHE_HOME:-$HOME/.cache}/cqrt

script_name=$(realpath --relative-base="$root" -- "$0")

say() { printf '%s: %s\n' "$script_name" "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

bad_usage() {
  say "$@"
  usage >&2
  exit 2
}

has() { command -v "$1" >/dev/null; }

has_apt() { has apt-get && has dpkg-query; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    has sudo || die "there is no sudo. Run this as root, then try again: $*"
    sudo "$@"
  fi
}

# One unreachable source fails the update, but need not be the one that has our packages.
update_package_lists() {
  as_root apt-get update -qq >&2 || say "could not update every package list; going on"
}

# name_missing_packages NAME...: for a system without apt. Without rpm too, any may be missing.
# It does not fail, since on a cluster they often come from Spack or from modules.
name_missing_packages() {
  local package name missing=() for_dnf=()
  for package; do
    name=$(awk -v package="$package" '$1 == package { print $2 }' "$root/tools/packages/dnf-names")
    if [[ $name ]] && has rpm && rpm --query --whatprovides "$name" &>/dev/null; then continue; fi
    missing+=("$package")
    [[ -z $name || " ${for_dnf[*]} " == *" $name "* ]] || for_dnf+=("$name")
  done
  ((${#missing[@]})) || return 0
  say "there is no apt, so nothing is installed for you. You need Debian's: ${missing[*]}"
  ((${#for_dnf[@]} == 0)) || say "on Fedora, or RHEL with EPEL, run: dnf install ${for_dnf[*]}"
}

# install_packages NAME...: installs those of these Debian packages that are missing.
install_packages() {
  if ! has_apt; then
    name_missing_packages "$@"
    return
  fi
  local installed package missing=()
  installed=$(dpkg-query --show --showformat='<${db:Status-Status} ${Package}>' "$@" 2>/dev/null) ||
    true
  for package; do
    [[ $installed == *"<installed $package>"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || has sudo ||
    die "packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  update_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2 </dev/null ||
    die "could not install ${missing[*]}; see apt's message above"
}

# install_package_lists LIST...: the same for the names in tools/packages/LIST.txt.
install_package_lists() {
  local list package packages=() own_bazel=false
  # Debian's Bazel brings a JDK, which somebody who has another Bazel can do without.
  if has bazel && { ! has_apt || [[ $(realpath "$(command -v bazel)") != /usr/bin/bazel ]]; }; then
    own_bazel=true
  fi
  for list; do
    while read -r package || [[ $package ]]; do
      if [[ $own_bazel == true && $package == bazel-bootstrap* ]]; then continue; fi
      # Only WORKSPACE needs it, at a path that is Debian's.
      if [[ $package == bazel-skylib ]] && ! has_apt; then continue; fi
      [[ -z $package ]] || packages+=("$package")
    done <"$root/tools/packages/$list.txt" || die "there is no package list '$list'"
  done
  install_packages "${packages[@]}"
}

# How many compilers to run at once: one for each CPU, as long as each has a gigabyte.
job_count() {
  awk -v cpus="$(nproc)" '$1 == "MemAvailable:" {
    fit = int($2 / 1048576)
    print (fit < 1 ? 1 : fit < cpus ? fit : cpus)
  }' /proc/meminfo
}
