#!/usr/bin/env bash
# Counts the instructions that a message costs each subject on the software device, with callgrind.
# Unlike times, the counts hold on a busy machine.
#
#   benchmarks/instructions.sh [--keep FOLDER] [SCENARIO...]
#
#   SCENARIO       rate, entries or ops; by default, all three
#   --keep FOLDER  leave the profiles there, for callgrind_annotate
#
# Exits with 1 if, in `rate`, `raw` takes more than 200 at depth=128, or `cqrt` takes more than 3 on
# top of `raw` at depth=128 or more than 90 at depth=1.
set -euo pipefail
# shellcheck source=tools/lib/bazel.sh
source "$(dirname "$0")/../tools/lib/bazel.sh"

profiles='' scenarios=()
while (($#)); do
  case $1 in
    rate | entries | ops) scenarios+=("$1") ;;
    --keep)
      [[ ${2-} ]] || bad_usage "--keep needs a folder"
      profiles=$2
      shift
      ;;
    -h | --help) usage && exit ;;
    *) bad_usage "unexpected argument ${1@Q}" ;;
  esac
  shift
done
((${#scenarios[@]})) || scenarios=(ops entries rate)
if [[ $profiles ]]; then
  mkdir -p -- "$profiles"
else
  profiles=$(mktemp -d)
  trap 'rm -rf "$profiles"' EXIT
fi
install_package_lists build instructions
build_command

# profile SCENARIO SUBJECT DEPTH SECONDS: prints the whole run's instructions and completions.
profile() {
  local file=$profiles/$2-depth-$3-$4s.callgrind completions
  # Valgrind runs one thread at a time. Unless it takes turns fairly, a poller keeps the CPU.
  completions=$(valgrind --tool=callgrind --quiet --fair-sched=yes --callgrind-out-file="$file" \
    "$root/build/cqrt" bench "$1" --device soft --subjects "$2" --case "depth=$3" \
    --seconds "$4" --repeats 1 --json 2>"$file.log" | jq -e '.results[0].completions') ||
    die "the run of $2 at depth=$3 failed: $(<"$file.log")"
  echo "$(awk '$1 == "summary:" { print $2 }' "$file") $completions"
}

# per_message SCENARIO SUBJECT DEPTH
# Set-up costs a short and a long run the same, so their difference is the messages alone.
per_message() {
  local short long
  short=$(profile "$@" 0.2) && long=$(profile "$@" 2) || return
  LC_ALL=C awk '$4 <= $2 { exit 1 } { print ($3 - $1) / ($4 - $2) }' <<<"$short $long" ||
    die "the long run of $2 moved no more than the short one; try again on a quieter machine"
}

count_ops() {
  local depth each ops coro
  echo "ops: instructions a request on the software device"
  printf '  %-9s %12s %12s %12s\n' case raw-each cqrt-ops cqrt-coro
  for depth in 1 128; do
    each=$(per_message ops raw-each "$depth")
    ops=$(per_message ops cqrt-ops "$depth")
    coro=$(per_message ops cqrt-coro "$depth")
    LC_ALL=C printf '  %-9s %12.1f %12.1f %12.1f\n' "depth=$depth" "$each" "$ops" "$coro"
  done
}

# count_pair SCENARIO BASELINE SUBJECT: leaves the counts in `bare` and `extra`, by depth.
count_pair() {
  local depth ours
  echo "$1: instructions a message on the software device, for the post, poll and handler"
  printf '  %-9s %12s %12s %12s\n' case "$2" "$3" difference
  for depth in 1 128; do
    bare[depth]=$(per_message "$1" "$2" "$depth")
    ours=$(per_message "$1" "$3" "$depth")
    extra[depth]=$(LC_ALL=C awk '{ print $1 - $2 }' <<<"$ours ${bare[depth]}")
    LC_ALL=C printf '  %-9s %12.1f %12.1f %+12.1f\n' "depth=$depth" "${bare[depth]}" "$ours" \
      "${extra[depth]}"
  done
}

# target DEPTH NAME VALUE BOUND
target() {
  local result=held
  LC_ALL=C awk '{ exit ($1 > $2) }' <<<"$3 $4" || result=MISSED status=1
  LC_ALL=C printf '  %-9s  %-10s %6.1f  <= %-3d  %s\n' "depth=$1" "$2" "$3" "$4" "$result"
}

status=0 bare=() extra=()
for index in "${!scenarios[@]}"; do
  ((index == 0)) || echo
  case ${scenarios[index]} in
    ops) count_ops ;;
    entries) count_pair entries raw-entries cqrt-entries ;;
    rate)
      count_pair rate raw cqrt
      printf '\ntargets\n'
      target 128 raw "${bare[128]}" 200
      target 128 'cqrt - raw' "${extra[128]}" 3
      target 1 'cqrt - raw' "${extra[1]}" 90
      ;;
  esac
done
exit "$status"
