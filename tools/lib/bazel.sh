# shellcheck shell=bash
# Running Bazel the same way from every script. Sources cache.sh and common.sh.

# shellcheck source=tools/lib/cache.sh
source "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

# Points Bazel at the disk cache that all checkouts share. Bazel's keys leave out the compiler and
# the system's headers and libraries, so the salt stands for them, in the output base as well.
# The flags go in a file, or a plain `bazel build` would differ from ours and rebuild everything.
write_cache_bazelrc() {
  local salt draft
  salt=$(toolchain_salt) && draft=$(mktemp "$root/cache.bazelrc.XXXXXX") || return
  printf '%s\n' "# Written by tools/lib/bazel.sh." "build --action_env=CQRT_TOOLCHAIN=$salt" \
    "build --disk_cache=\"$cache_root/bazel\"" >"$draft" &&
    chmod a+r "$draft" && mv -f "$draft" "$root/cache.bazelrc"
}

# Prints the major version of the `bazel` on PATH, or nothing if it does not tell, as conda-forge's
# 8 and 9 do not. Debian's Bazel 4 calls itself "no_version".
bazel_release() {
  { bazel --version 2>/dev/null || true; } | sed -nE 's/no_version/4/; s/^bazel ([0-9]+).*/\1/p'
}

# run_bazel COMMAND [ARG...]: runs the `bazel` on PATH in the checkout's root.
run_bazel() (
  has bazel || die "there is no bazel on PATH; cqrt builds with Bazel 4.2 to 9"
  cd "$root" || exit
  local command=$1 flags=()
  shift
  # Up to 7, the stand-ins in WORKSPACE are enough. Later ones get rules_cc through MODULE.bazel.
  case $(bazel_release) in
    [4-6]) flags+=(--experimental_repository_disable_download) ;;
    7) flags+=(--experimental_repository_disable_download --noenable_bzlmod) ;;
  esac
  if [[ $command =~ ^(build|test|aquery)$ ]]; then
    # Under sudo, the checkout's owner keeps the file and the cache.
    if [[ -O $root ]]; then write_cache_bazelrc || exit; else flags+=(--disk_cache=); fi
  fi
  [[ $command != build && $command != test ]] || trim_cache "$cache_root/bazel" 8000
  case $command in
    build | test) (($(job_count) >= $(nproc))) || flags+=(--jobs="$(job_count)") ;;
    *query | info) flags+=(--noshow_progress "--ui_event_filters=-info") ;;
  esac
  exec bazel "$command" "${flags[@]}" "$@"
)

# Builds the optimised command and leaves it at build/cqrt, with its drop-in libraries in build/sim.
build_command() {
  local built file copy
  run_bazel build --show_result=0 --ui_event_filters=-info //cli:cqrt >&2 || return
  built=$(run_bazel info bazel-bin)/cli && mkdir -p "$root/build/sim" || return
  for file in sim/lib{ibverbs,rdmacm}.so.1 cqrt; do
    ! cmp -s "$built/$file" "$root/build/$file" || continue
    [[ $file != *.so.1 ]] || ln -sfn "${file#*/}" "$root/build/${file%.1}" || return
    # By a rename, because the old file may be running.
    copy=$(mktemp "$root/build/$file.XXXXXX") && install -m 755 "$built/$file" "$copy" &&
      mv -f "$copy" "$root/build/$file" || return
  done
}
