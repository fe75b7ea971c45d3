#!/usr/bin/env bash
# `cqrt bench --listen` and `--connect`, with both ends on the guest's rxe0, or on sim0.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

# Each end has two of the guest's CPUs. Elsewhere both have the first two that there are.
client_cpus=0-1 listener_cpus=2-3
if ! in_guest; then
  client_cpus=$(echo 'cores: [{count: 2}]' | "$cqrt" plan --json --config /dev/stdin |
    jq -r '[.cores[].cpu] | join(",")')
  listener_cpus=$client_cpus
fi

# listen FLAG...: starts a listener, and sets `listener` and `port`.
listen() {
  : >"$work/listener.err"
  taskset -c "$listener_cpus" "$cqrt" bench --listen -p 0 --json "$@" \
    >"$work/listener.out" 2>"$work/listener.err" &
  listener=$!
  await_text "$work/listener.err" "listening on $address:"
  port=$(sed -n '1s/.*://p' "$work/listener.err")
}

client=("$cqrt" bench --connect "$address" --json)
connect() { taskset -c "${cpus:-$client_cpus}" "${client[@]}" -p "$port" --timeout 60 "$@"; }

# Starts a client that would run for long, and returns once its data QP is connected.
start_long_client() {
  taskset -c "$client_cpus" "${client[@]}" -p "$port" --timeout "${patience:-60}" -s 8 -D 600 -e \
    "$@" >"$work/client.out" 2>"$work/client.err" &
  long_client=$!
  if in_guest; then
    await "two connected QPs at each end" has_connected_qps 4
  else
    await "traffic" has_traffic "$long_client"
  fi
}

has_connected_qps() { (($(rdma resource show qp link rxe0/1 | grep -c 'type RC state RTS') >= $1)); }

clean='all(.results[]; .lost + .duplicated + .failed == 0)'

step "every test, with several QPs on two cores"
listen --bind "$address" --forever --timeout 60 --max-qps 4 --max-memory 8
expect_status 0 connect send_bw write_bw write_imm_bw read_bw -s 5K -n 25 -q 3 --cores 2 -t 16 -r 32 -Q 4 -e
expect_json "$clean"' and [.results[].scenario] == ["send_bw", "write_bw", "write_imm_bw", "read_bw"]
  and all(.results[]; .completions == 3 * 7 and .events > 0 and
  (.mib_per_sec / .mpps * 1048576 / 1e6 | round) == 5120 and
  (.gbit_per_sec / .mpps * 1000 / 8 | round) == 5120)'
expect_status 0 connect send_lat write_lat write_imm_lat read_lat -n 10 -r 4
expect_json "$clean"' and (.results | length) == 4 and .device == "'"$device"'" and
  all(.results[]; .samples == 10 and .events == 0 and 0 < .min_us and
  .min_us <= .p50_us and .p50_us <= .max_us)'

step "a duration, post lists and inline data"
expect_status 0 connect -d "$device" -s 8,64 -D 0.05 -l 8 -I 64 -T 32 --adaptive
expect_json "$clean and [.results[].case] == [\"size=8\", \"size=64\"]"

step "a client that asks for entries, which says how it read them"
expect_status 0 connect -s 8 -n 20 -r 8 -e --entries
expect_json "$clean"' and (.results[0] | .in_place == 0 and (.notes[1] | contains("copies")) or
  .in_place == 1 and (.notes[1] | contains("in place")))'

step "requests over the limits"
expect_failure 1 "the listener's --max-qps is 4" connect -q 5 -e
! in_guest || cpus=0-2 expect_failure 1 "refused: --cores is 3" connect --cores 3 -e
expect_failure 1 "the listener's --max-memory is 8" connect -s 8,8M -n 5 -e
expect_json "$clean and [.results[].case] == [\"size=8\"]"

step "a second client is turned away, and a --forever listener outlives a killed one"
start_long_client send_lat
expect_failure 1 "busy with another client" connect
kill -KILL "$long_client"
await_text "$work/listener.err" "lost the peer"
expect_status 0 connect -s 8 -n 5 -e

step "a killed listener"
start_long_client
kill -KILL "$listener"
expect_exit 1 "$long_client" "$work/client.err" "lost the peer $address:$port"
expect_failure 1 "is \`cqrt bench --listen\` running" connect

step "a killed client"
listen -d "$device" --timeout 60
start_long_client write_bw
kill -KILL "$long_client"
expect_exit 1 "$listener" "$work/listener.err" "lost the peer $address:"

step "a listener that falls silent, as a dead host does"
listen --bind "$address" --timeout 60
patience=5 start_long_client read_lat
kill -STOP "$listener"
expect_exit 1 "$long_client" "$work/client.err" "silent for 5 s"
kill -KILL "$listener"
wait "$listener" || true

step "a listener ends after one client, and prints what it received"
listen --bind "$address" --timeout 60
expect_status 0 connect -s 8 -n 150 -e
expect_exit 0 "$listener" "$work/listener.err" "serving $address:"
cp "$work/listener.out" "$work/out"
expect_json "$clean and .results[0].completions == 150"

if [[ ${CQRT_TEST_NEW_RDMA_CORE-} ]]; then
  step "both ends read in place with a newer rdma-core"
  export LD_LIBRARY_PATH=$CQRT_TEST_NEW_RDMA_CORE/lib
  listen --bind "$address" --timeout 60 --entries
  expect_status 0 connect send_bw write_imm_lat -s 8 -n 40 -r 8 -e --entries
  expect_json "$clean and [.results[].in_place] == [1, 1]"
  expect_exit 0 "$listener" "$work/listener.out" '"in_place": 1'
fi
