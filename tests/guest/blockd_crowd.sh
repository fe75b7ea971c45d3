#!/usr/bin/env bash
# blockd serves 300 clients at once on Soft-RoCE, while some are killed in the middle of a request
# and one reads no replies, and it ends with every buffer back.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

address=$address:7001
survivors=260 victims=20 # There are two processes of victims.
log=$work/daemon.log
disk=$(mktemp) # Not in $work, whose files a failure prints.
truncate -s 1M "$disk"

# reports PATTERN: whether the daemon's state, which it leaves in $state, matches.
reports() {
  local before
  before=$(grep -c ' queues, ' "$log" || true)
  kill -USR1 "$daemon"
  await "an answer to SIGUSR1" has_reported_since "$before"
  state=$(grep ' queues, ' "$log" | tail -n 1)
  [[ $state =~ $1 ]]
}
has_reported_since() { (($(grep -c ' queues, ' "$log") > $1)); }
all_back='4096 of 4096 shared receives back \(([0-9]+) posted\), 0 data buffers out$'

# start NAME PROGRAM ARG...: returns once it has connected.
declare -A pid
start() {
  "$bin/tests/examples/$2" "$address" "${@:3}" >"$work/$1.log" 2>&1 &
  pid[$1]=$!
  await_text "$work/$1.log" connected
}

kill_client() {
  kill -KILL "${pid[$1]}"
  expect_exit 137 "${pid[$1]}" "$work/$1.log" connected 2>/dev/null
}

stop_daemon() {
  kill -STOP "$daemon"
  await "a stopped daemon" is_stopped "$daemon"
}
is_stopped() { ! grep -h '^State:' "/proc/$1"/task/*/status | grep -v stopped >/dev/null; }

echo 'cores: [{count: 2, workers: 1}]' >"$work/cores.yaml"
bazel-bin/examples/blockd/blockd "$disk" "$address" --max-clients 302 --config "$work/cores.yaml" \
  2>"$log" &
daemon=$!
await_text "$log" "bytes on $address"

step "300 clients connect"
start survivors blockd_crowd 0 "$survivors"
start first blockd_crowd "$survivors" "$victims"
start second blockd_crowd $((survivors + victims)) "$victims"
reports "^blockd: 300 clients, .* $all_back" || give_up "300 clients that hold no buffers"

step "one more stops reading, with as many requests as the protocol allows"
start deaf deaf_client 16
kill -USR1 "${pid[deaf]}"
await "data buffers for its replies, and no receives" reports " 4096 of 4096 .* 16 data buffers"

step "all 300 are served"
for name in survivors first second; do kill -USR1 "${pid[$name]}"; done
for name in survivors first second; do await_text "$work/$name.log" "all were served"; done

step "20 are killed while the daemon runs, and 20 while it cannot answer them"
kill_client first
stop_daemon
kill_client second
kill -CONT "$daemon"
kill_client deaf

step "the others still get their data, and then hold nothing"
kill -USR1 "${pid[survivors]}"
await_text "$work/survivors.log" "all have finished"
await "every buffer back" reports "^blockd: $survivors clients, .* $all_back"
posted=${BASH_REMATCH[1]}
echo "$state"
# The rest are spare, and wait until there are enough for a list.
((posted > 4096 - 64)) || give_up "a full SRQ"
pinned=$(awk '$1 == "VmPin:" {print $2}' "/proc/$daemon/status")
((pinned < 512)) || give_up "only the SRQ's 256 kB to be pinned, not $pinned kB"

# The daemon's count would miss a receive that the device used up without a completion.
step "the device has all $posted receives, and the client that takes them is dropped"
start flood deaf_client "$posted"
stop_daemon
kill -USR1 "${pid[flood]}"
await_text "$work/flood.log" "the server took $posted requests"
kill -CONT "$daemon"
await_text "$log" "is dropped: it has too many requests unanswered"
expect_status 0 bazel-bin/examples/blockd/blockctl "$address" --timeout 60 get /dev/null \
  --length 4K
await "every buffer back after the flood" reports "^blockd: $survivors clients, .* $all_back"

step "SIGTERM with $survivors clients"
kill -TERM "$daemon"
expect_exit 0 "$daemon" "$log" stopped
grep -E "^blockd: at exit, $all_back" "$log" || give_up "every buffer back at exit"
! grep -qE 'cqrt error|ibv_destroy_cq' "$log" || give_up "no complaint from cqrt"
step "done"
