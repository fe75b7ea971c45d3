#!/usr/bin/env bash
# Every scenario of `cqrt bench` moves real messages on Soft-RoCE, and loses none.
set -euo pipefail

device=${CQRT_TEST_DEVICE:-rxe0}
results=$(mktemp)
trap 'rm -f "$results"' EXIT

expect() {
  jq -e "$2" "$results" >/dev/null && return
  echo "expected: $1"
  cat "$results"
  exit 1
}

# Few queues, since each takes the emulated kernel milliseconds. With no --device it must take the
# first real one, and find the GID.
build/cqrt bench rate acks pool slow latency idle queues fair wait cores skew forkjoin crowded \
  ops rpc churn memory endpoints --seconds 0.05 --repeats 1 --json \
  --case gap=5ms,queues=8,total=20,waiters=4,n=2,clients=4,endpoints=8 >"$results"
expect "the device, labelled as Soft-RoCE" \
  ".device == \"$device\" and (.device_note | contains(\"Soft-RoCE\"))"
expect "all 18 of those scenarios, and no skip" \
  '([.results[].scenario] | unique | length) == 18 and .skipped == []'
expect "nothing lost, duplicated or failed" 'all(.results[]; .lost + .duplicated + .failed == 0)'
# A generator that got no CPU in time says so in a note.
expect "messages from every subject" 'all(.results[]; .completions > 0 or .notes != [])'

# Debian 12's rdma-core has an extended poll that corrupts a CQ of Soft-RoCE.
entries=(build/cqrt bench entries --case depth=16 --seconds 0.05 --repeats 1 --json)
"${entries[@]}" >"$results"
expect "raw-entries to run only where cqrt reads in place" '.results[0].completions > 0 and
  [.skipped[].subject] == if .results[0].in_place == 1 then [] else ["raw-entries"] end'
if [[ ${CQRT_TEST_NEW_RDMA_CORE-} ]]; then
  LD_LIBRARY_PATH=$CQRT_TEST_NEW_RDMA_CORE/lib "${entries[@]}" >"$results"
  expect "both subjects in place with a newer rdma-core" \
    '[.results[] | select(.completions > 0) | .in_place] == [1, 1]'
fi

build/cqrt bench rpc --case clients=100000 --json >"$results"
expect "a skip with the reason, for more clients than the device's SRQ or CQ can serve" \
  '.results == [] and (.skipped | length) == 2 and all(.skipped[]; .reason | contains("allows"))'

if [[ ${CQRT_TEST_SIW_ADDRESS-} ]]; then
  ulimit -l unlimited # siw in Linux 6.1 holds root to the limit too.
  build/cqrt bench ops rpc endpoints --device siw0 --case depth=128,clients=4,endpoints=8 \
    --subjects cqrt-ops,cqrt,raw,cqrt-srq,cqrt-own --seconds 0.05 --repeats 1 --json >"$results"
  expect "endpoints on Soft-iWARP that move messages and lose none" '(.results | length) == 6 and
    all(.results[]; .completions > 0 and .lost + .duplicated + .failed == 0)'
fi

status=0
build/cqrt bench rate --device "$device" --gid-index 200 >"$results" 2>&1 || status=$?
if ((status != 2)) || ! grep -q 200 "$results"; then
  echo "expected: exit status 2 and a message for a GID that does not exist; got $status"
  cat "$results"
  exit 1
fi
