#!/usr/bin/env bash
# The server and the client of docs/rpc.md, on Soft-RoCE and Soft-iWARP, or under `cqrt sim`.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"
! in_guest || ulimit -l unlimited # siw in Linux 6.1 holds root to the limit too.
port=7002

start_server() {
  "$bin/examples/rpc/rpc_server" "$address" "$port" >"$work/server.log" 2>&1 &
  server=$!
  await_text "$work/server.log" listening
  client=("$bin/examples/rpc/rpc_client" "$address" "$port")
}

# start_client [SECONDS]: it calls with each line that is written to the fd $lines.
start_client() {
  rm -f "$work/lines" "$work/client.log"
  mkfifo "$work/lines"
  "${client[@]}" "$@" <"$work/lines" >"$work/client.log" 2>&1 &
  caller=$!
  exec {lines}>"$work/lines"
  await_text "$work/client.log" connected
}

expect_replies() {
  step "replies on $address"
  { printf 'call %s\n' {1..100} && printf 'x%.0s' {1..1024} && echo; } >"$work/client.txt"
  expect_failure 1 "too long" "${client[@]}" < <(cat "$work/client.txt" && printf 'x%.0s' {1..1025})
  cmp "$work/out" <(tr '[:lower:]' '[:upper:]' <"$work/client.txt") || give_up "capitals"
}

expect_a_clean_stop() {
  step "the server stops, and its client is told"
  start_client
  echo before >&"$lines"
  await_text "$work/client.log" BEFORE
  kill -TERM "$server"
  expect_exit 0 "$server" "$work/server.log" "stopped after"
  echo after >&"$lines"
  expect_exit 1 "$caller" "$work/client.log" "the call failed"
  ! grep -qE 'cqrt error|ibv_destroy_cq' "$work/server.log" || give_up "no complaint from cqrt"
}

# start_deaf_client COUNT
start_deaf_client() {
  "$bin/tests/examples/deaf_client" "$address:$port" "$1" >"$work/deaf.$1.log" 2>&1 &
  await_text "$work/deaf.$1.log" connected
  kill -USR1 $!
}

is_stopped() { ! grep -h '^State:' "/proc/$1"/task/*/status | grep -v stopped >/dev/null; }

expect_failure 1 "one RDMA device" "$bin/examples/rpc/rpc_server" 0.0.0.0 "$port"
start_server
expect_replies

step "a call to a server that does not answer misses its deadline"
start_client 1
kill -STOP "$server"
await "a stopped server" is_stopped "$server"
echo late >&"$lines"
expect_exit 1 "$caller" "$work/client.log" "response timeout"
kill -CONT "$server"

step "a client that reads no replies is closed before it has every buffer"
start_deaf_client 100
await_text "$work/server.log" "reads no replies"

start_deaf_client 1 # The shutdown lingers for its reply, and then gives up.
await_text "$work/deaf.1.log" "the server took 1 requests"
expect_a_clean_stop
expect_failure 1 rdma_connect "${client[@]}"

address=${CQRT_TEST_SIW_ADDRESS-}
if [[ $address ]]; then
  start_server
  expect_replies
  expect_a_clean_stop
fi
step "done"
