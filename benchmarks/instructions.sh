#!/usr/bin/env bash
# Counts the instructions that a message costs `raw` and `cqrt` in the scenario `rate`, on the
# software device, with callgrind, and those that a request costs in `ops`. Unlike times, the
# counts hold on a busy machine.
#
#   benchmarks/instructions.sh [--keep FOLDER]
#
#   --keep FOLDER  leave the profiles there, for callgrind_annotate
#
# Exits with 1 if, in `rate` at depth=128, `raw` takes more than 200 or `cqrt` more than 5 on top.
set -euo pipefail
# shellcheck source=tools/lib/bazel.sh
source "$(dirname "$0")/../tools/lib/bazel.sh"

case "$#:${1-}" in
  0:) profiles=$(mktemp -d) && trap 'rm -rf "$profiles"' EXIT ;;
  2:--keep) profiles=$2 && mkdir -p -- "$profiles" ;;
  1:-h | 1:--help) usage && exit ;;
  *) bad_usage "unexpected arguments" ;;
esac
install_package_lists build instructions
build_command

# profile SUBJECT DEPTH SECONDS: prints the whole run's instructions and completions.
profile() {
  local file=$profiles/$1-depth-$2-$3s.callgrind scenario=rate completions
  [[ $1 == raw || $1 == cqrt ]] || scenario=ops
  # Valgrind runs one thread at a time. Unless it takes turns fairly, a poller keeps the CPU.
  completions=$(valgrind --tool=callgrind --quiet --fair-sched=yes --callgrind-out-file="$file" \
    "$root/build/cqrt" bench "$scenario" --device soft --subjects "$1" --case "depth=$2" \
    --seconds "$3" --repeats 1 --json 2>"$file.log" | jq -e '.results[0].completions') ||
    die "the run of $1 at depth=$2 failed: $(<"$file.log")"
  echo "$(awk '$1 == "summary:" { print $2 }' "$file") $completions"
}

# Set-up costs a short and a long run the same, so their difference is the messages alone.
per_message() {
  local short long
  short=$(profile "$1" "$2" 0.2) && long=$(profile "$1" "$2" 2) || return
  awk '$4 <= $2 { exit 1 } { print ($3 - $1) / ($4 - $2) }' <<<"$short $long" ||
    die "the long run of $1 moved no more than the short one; try again on a quieter machine"
}

echo "instructions a request in the scenario ops, on the software device"
printf '  %-9s %8s %8s %11s\n' case raw-each cqrt-ops cqrt-coro
for depth in 1 128; do
  each=$(per_message raw-each "$depth")
  ops=$(per_message cqrt-ops "$depth")
  coro=$(per_message cqrt-coro "$depth")
  LC_ALL=C printf '  %-9s %8.1f %8.1f %11.1f\n' "depth=$depth" "$each" "$ops" "$coro"
done
echo

raw_1=$(per_message raw 1)
cqrt_1=$(per_message cqrt 1)
raw_128=$(per_message raw 128)
cqrt_128=$(per_message cqrt 128)

awk -v raw_1="$raw_1" -v cqrt_1="$cqrt_1" -v raw="$raw_128" -v cqrt="$cqrt_128" '
  function row(name, raw, cqrt) { printf "  %-9s %8.1f %8.1f %+11.1f\n", name, raw, cqrt, cqrt - raw }
  function target(name, value, bound) {
    printf "  depth=128  %-10s %6.1f  <= %-3d  %s\n", name, value, bound, value <= bound ? "held" : "MISSED"
    return value > bound
  }
  BEGIN {
    print "instructions a message on the software device: post, poll and handler"
    printf "  %-9s %8s %8s %11s\n", "case", "raw", "cqrt", "cqrt - raw"
    row("depth=1", raw_1, cqrt_1)
    row("depth=128", raw, cqrt)
    print "\ntargets"
    missed = target("raw", raw, 200)
    missed += target("cqrt - raw", cqrt - raw, 5)
    exit missed > 0
  }'
