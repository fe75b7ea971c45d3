# shellcheck shell=bash
# What the scripts in tools/rows/ share. A row builds a copy of the checkout, in a folder of its own
# that lasts, so the next run is incremental and the checkout's build is left alone.
# Sources cache.sh and common.sh.

# shellcheck source=tools/lib/cache.sh
source "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

row=$cache_root/rows/${0##*/}
tree=$row/tree
mkdir -p "$row/bin"
PATH=$row/bin:$PATH
exec 9>"$row/lock"
flock 9

# provide FOLDER COMMAND...: has the command fill the folder, unless this very command already did.
provide() {
  local folder=$1 recipe
  shift
  recipe=$({ echo "$*" && declare -f "$1"; } | digest) || true
  [[ $(cat "$folder.recipe" 2>/dev/null) != "$recipe" ]] || return 0
  say "making $folder"
  rm -f "$folder.recipe"
  if [[ ! -e $folder || -O $folder ]]; then rm -rf "$folder"; else as_root rm -rf "$folder"; fi
  "$@" >&2
  echo "$recipe" >"$folder.recipe"
}

# conda_forge COMMAND ARG...
conda_forge() {
  has micromamba || die "this row comes from conda-forge, and there is no micromamba on PATH"
  micromamba "$1" --yes --quiet --override-channels --channel conda-forge "${@:2}"
}

debian_mirror() {
  # shellcheck disable=SC2016  # The field is for apt to expand.
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v release="$(debian_release)" '$1 == release && !found++ { print $2 } END { exit !found }' ||
    die "apt has no source for this release, so there is no mirror to take Debian from"
}

debian_release() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# wrap NAME COMMAND...: makes $row/bin/NAME, which runs the command with further arguments.
wrap() {
  local text
  text=$(printf '#!/bin/bash\nexec %s "$@"' "$(printf '%q ' "${@:2}")")
  # A new date on the compiler would have everything rebuilt.
  [[ $(cat "$row/bin/$1" 2>/dev/null) == "$text" ]] || install <(echo "$text") "$row/bin/$1"
}

# use_compiler COMMAND...
use_compiler() {
  wrap gcc "$@"
  export CC=$row/bin/gcc
}

# bazelrc LINE...
bazelrc() { printf '%s\n' "$@" >>"$tree/user.bazelrc"; }

# Copies the working tree as it is now, committed or not.
copy_checkout() {
  rm -rf "$tree"
  mkdir "$tree"
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --files-from=- --ignore-failed-read -c | tar -C "$tree" -x
  # Optimising would take three times as long. The output base is all the cache that a row needs.
  bazelrc 'build --copt=-O0 --copt=-U_FORTIFY_SOURCE --per_file_copt=.*@-O0 --disk_cache=' \
    'build --define=cqrt_precompiled=yes --show_progress_rate_limit=30' \
    'startup --max_idle_secs=20'
}

# test_row TEST_ARGUMENT...
test_row() {
  bazelrc "startup --output_user_root=\"$row/output\""
  cd "$tree" || exit
  XDG_CACHE_HOME=$row/cache KEEP_COMPILE_COMMANDS=1 tools/test "$@" 9>&-
}
