#!/usr/bin/env bash
# blockd and the benchmarks on Soft-iWARP, whose QPs connect only through rdma_cm, and whose
# connections end when a message finds no receive.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

address=${CQRT_TEST_SIW_ADDRESS-}
[[ $address ]] || { echo "skipped: the guest has no siw0" && exit; }
ulimit -l unlimited # siw in Linux 6.1 holds root to the limit too.
clean='all(.results[]; .lost + .duplicated + .failed == 0)'

# A post that races with the peer's end raises the signal, and too seldom for a test to wait for.
expect_no_sigpipe() {
  (($(sed -n 's/^SigIgn:\t/0x/p' "/proc/$1/status") & 1 << 12)) || give_up "$1 to ignore SIGPIPE"
}

step "two hosts"
taskset -c 2-3 build/cqrt bench --listen -d siw0 -p 0 --forever --timeout 60 \
  >/dev/null 2>"$work/listener.err" &
listener=$!
await_text "$work/listener.err" "listening on $address:"
port=$(sed -n '1s/.*://p' "$work/listener.err")
client=(taskset -c 0-1 build/cqrt bench --connect "$address" -p "$port" --timeout 60 --json)
# Far more sends fit in flight than the listener has receives.
expect_status 0 "${client[@]}" send_bw write_bw read_bw -s 5K -n 100 -q 2 -r 4 -e
expect_json "$clean"' and .device == "siw0" and (.device_note | contains("Soft-iWARP")) and
  (.results | length) == 3 and all(.results[]; .mpps > 0)'
expect_status 0 "${client[@]}" send_lat write_lat read_lat -n 5
expect_json "$clean"' and [.results[].samples] == [5, 5, 5]'
expect_failure 2 "no writes with immediate data" "${client[@]}" write_imm_bw

step "a second client is told why it is turned away, and the first notices a killed listener"
"${client[@]}" send_lat -D 600 -e >/dev/null 2>"$work/client.err" &
first=$!
is_measuring() { [[ $(rdma resource show siw0) == *" qp 4 "* ]]; }
await "two QPs at each end" is_measuring
expect_failure 1 "busy with another client" "${client[@]}"
expect_no_sigpipe "$first"
expect_no_sigpipe "$listener"
kill -KILL "$listener"
expect_exit 1 "$first" "$work/client.err" "lost the peer"
expect_failure 1 "is \`cqrt bench --listen\` running" "${client[@]}"

step "one host"
expect_status 0 build/cqrt bench rate acks churn --device siw0 --case depth=128,batch=1,queues=4 \
  --subjects cqrt,cqrt-event --seconds 0.05 --repeats 1 --json
expect_json "$clean"' and (.results | length) == 3 and all(.results[]; .completions > 0)'
expect_failure 2 "leave --gid-index out" build/cqrt bench rate --device siw0 --gid-index 0

step "testing::connect says why it cannot"
expect_failure 1 "connect only through rdma_cm" bazel-bin/examples/ping_pong siw0

step "blockd stores a file and gives it back"
files=$(mktemp -d)
size=$((1024 * 1024 + 4321))
head -c "$size" /dev/urandom >"$files/in"
truncate -s 4M "$files/disk"
bazel-bin/examples/blockd/blockd "$files/disk" "$address:7000" 2>"$work/daemon.log" &
daemon=$!
await_text "$work/daemon.log" "bytes on $address:7000"
blockctl=(bazel-bin/examples/blockd/blockctl "$address:7000" --timeout 60)
expect_status 0 "${blockctl[@]}" put "$files/in"
expect_status 0 "${blockctl[@]}" get "$files/out" --length "$size"
cmp "$files/in" "$files/out" || give_up "the bytes that were put"
expect_text "$work/daemon.log" "have receives of their own"

# start_load LOG: returns once it has had an answer, with its other requests in flight.
start_load() {
  "${blockctl[@]}" load --offset 2M --writes 50 --seconds 600 >"$1" 2>&1 &
  load=$!
  await_text "$1" running
}
is_idle() {
  kill -USR1 "$daemon"
  [[ $(tail -n 1 "$work/daemon.log") == "blockd: 0 clients, "*" 0 data buffers out" &&
    $(rdma resource show siw0) == *" qp 0 "*" mr 0 "* ]]
}

step "blockd gives back what a killed client held"
start_load "$work/victim.log"
kill -KILL "$load"
await "an idle daemon" is_idle

step "blockd stops under load"
start_load "$work/last.log"
expect_no_sigpipe "$load"
stop_line=$(($(wc -l <"$work/daemon.log") + 1))
kill -TERM "$daemon"
expect_exit 0 "$daemon" "$work/daemon.log" stopped
expect_exit 1 "$load" "$work/last.log" connection
cmp --bytes="$size" "$files/in" "$files/disk" || give_up "the bytes in the daemon's file"
# siw fails a QP whose send meets the killed client's closed socket, or is cut short by the stop's
# flush. cqrt rightly reports both.
sed -e '1,/: 0 clients, /{/QP [0-9]* failed/d}' -e "$stop_line,\${/QP [0-9]* failed/d}" \
  "$work/daemon.log" >"$work/others.log"
! grep -qE 'cqrt error|ibv_destroy_cq' "$work/others.log" || give_up "no complaint from cqrt"
expect_failure 1 "check that blockd is listening" "${blockctl[@]}" size
step "done"
