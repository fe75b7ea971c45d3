#!/usr/bin/env bash
# benchmarks/connectx.sh records the set-up, and gets a figure from both tools for every case.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

sweep=(benchmarks/connectx.sh --server "$address" --quick)

# expect_rows FOLDER ROW...: the cases, each with two positive figures.
expect_rows() {
  [[ $(awk 'NR > 1 && $7 + 0 > 0 && $9 + 0 > 0 {print $1, $2, $3, $4, $5}' "$1/summary.tsv") == \
    "$(printf '%s\n' "${@:2}")" ]] || give_up "figures for: ${*:2}"
}

step "earlier results are not overwritten"
mkdir "$work/earlier" && touch "$work/earlier/summary.tsv"
expect_failure 2 "is not an empty folder" "${sweep[@]}" --out "$work/earlier"

step "a CPU list is read as cqrt reads it"
expect_failure 2 "CPUs 4-5 are not available" "${sweep[@]}" --out "$work/mask" --cpus 0,00000030

step "the quick sweep, with servers started through a shell, as ssh does"
expect_status 0 "${sweep[@]}" --out "$work/quick" --via 'sh -c' --modes events \
  --cpus 00000002 --server-cpus N
cat "$work/out"
expect_text "$work/err" 'CPUs 1; server rxe0, CPUs 3;'
expect_rows "$work/quick" 'send_bw events 1 1 8' 'send_lat events 1 1 8'
for text in 'fw_ver' 'link_layer:Ethernet' 'node1/cpulist:2-3' 'irqbalance: not running'; do
  expect_text "$work/quick/client.txt" "$text"
done

step "two cores with two QPs each, and more cores than there are, into the host's folder"
results=/run/job/out/cores
expect_status 0 "${sweep[@]}" --out "$results" --tests write_bw --cores 2,4 --qps 2 --entries
expect_rows "$results" 'write_bw poll 2 2 8'
awk 'NR == 2 {exit !($13 + 0 > 0 && $17 ~ /^(in-place|copies)$/)}' "$results/summary.tsv" ||
  give_up "a figure for entries, and how they were read"
expect_text "$work/err" 'cores=4 qps=2 size=8: skipped'
expect_text "$results/logs/write_bw-poll-c2-q2-s8-cqrt-1.json" '-q 4 --cores 2'
