#!/usr/bin/env bash
# run_block.sh FOLDER: runs a shell block of the manual, from standard input, in a folder that
# looks like the checkout and is also the home folder. A page's blocks share the folder.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd -P)
real_home=$HOME
block=$(cat)
cd "$1"
for name in build bazel-bin examples tools; do ln -sfn "$checkout/$name" "$name"; done
export HOME=$PWD
# shellcheck disable=SC2046  # One process a word.
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

# These keep their caches in the real home folder.
bazel() { (cd "$checkout" && HOME=$real_home command bazel "$@"); }
# It takes the build that CI has already; tests/checks/packaging makes the other.
tools/install() { CQRT_DEVELOPMENT=1 HOME=$real_home "$checkout/tools/install" "$@"; }
tools/vm() { (cd "$checkout" && HOME=$real_home command tools/vm "$@"); }

# CI has just run the tests themselves.
tools/test() { "$checkout/tools/test" "$@" --help >/dev/null; }

# Measurements are cut short, so a target that is missed means nothing.
tools/run() {
  local words=() status=0
  if [[ $1 == bench ]]; then words=(bench --seconds 0.01 --repeats 1) && shift; fi
  while (($#)); do
    case $1 in
      --seconds | --repeats) shift ;;
      *) words+=("$1") ;;
    esac
    shift
  done
  HOME=$real_home "$checkout/tools/run" "${words[@]}" 2>run.log || status=$?
  ((status == 0)) || [[ $(tail -n 1 run.log) == *" targets missed" ]] || { cat run.log >&2 && false; }
}

eval "$block" </dev/null
