#!/usr/bin/env bash
# blockd on Soft-RoCE, or under `cqrt sim`: eight clients keep their data while others are killed or
# misbehave, the daemon gives back what they held, and a SIGTERM leaves the flushed writes in the file.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

address=$address:7000
clients=8 victims=2 kill_rounds=2
share=$((1024 * 1024 + 4321)) # Each client's part of the disk, which ends inside a block.
scratch_at=$((clients * share))

cd "$work"
clean_up() {
  local status=$? running
  mapfile -t running < <(jobs -pr)
  ((${#running[@]} == 0)) || kill -KILL "${running[@]}" 2>/dev/null || true
  ((status == 0)) || tail -n 40 ./*.log
  rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' TERM

fail() { echo "FAILED: $*" >&2 && exit 1; }
blockctl=("$bin/examples/blockd/blockctl" "$address" --timeout 120)

# eventually COMMAND...: the limit only turns a hang into a failure.
eventually() {
  local limit=$((SECONDS + 90))
  until "$@"; do
    ((SECONDS < limit)) || fail "never came true: $*${held:+; the daemon holds $held}"
    sleep 0.1
  done
}

says() { [[ -f $1 && $(<"$1") == *"$2"* ]]; }

refuses() {
  local text=$1 output
  shift
  if output=$("$@" 2>&1); then fail "succeeded: $*"; fi
  [[ $output == *"$text"* ]] || fail "$* said '$output', not '$text'"
}

kilobytes() { awk -v key="$1:" '$1 == key {print $2}' "/proc/$daemon/status"; }

# What the daemon holds, as the kernel sees it.
holdings() {
  local fds=("/proc/$daemon"/fd/*) threads=("/proc/$daemon"/task/*)
  echo "${#fds[@]} fds, ${#threads[@]} threads, $(kilobytes VmPin) kB pinned," \
    "$(! in_guest || rdma resource show rxe0 | grep -oE '\b(pd|cq|qp|mr) [0-9]+' | paste -sd ' ')"
}

reports_idle() {
  kill -USR1 "$daemon"
  [[ $(tail -n 1 daemon.log) == "blockd: 0 clients, "*" 4096 of 4096 "*" 0 data buffers out" ]]
}

is_back_to_idle() {
  held=$(holdings)
  [[ $held == "$idle" ]]
}

# Writes fresh data and reads it back, for as long as clients are being killed.
copy_in_and_out() {
  local number=$1 offset=$(($1 * share))
  while true; do
    head -c "$share" /dev/urandom >"in.$number"
    "${blockctl[@]}" put "in.$number" --offset "$offset"
    "${blockctl[@]}" get "out.$number" --offset "$offset" --length "$share"
    cmp "in.$number" "out.$number"
    [[ ! -e killing-is-over ]] || break
  done
}

# start_load LOG: returns once it has had an answer, with its other requests in flight.
start_load() {
  "${blockctl[@]}" load --offset "$scratch_at" --block-size 64K --depth 4 --writes 50 \
    --seconds 600 >"$1" 2>&1 &
  load=$!
  eventually says "$1" running
}

kill_in_mid_transfer() {
  local round load status
  for ((round = 0; round < kill_rounds; ++round)); do
    start_load "victim.$1.$round.log"
    kill -KILL "$load"
    status=0
    wait "$load" 2>/dev/null || status=$?
    ((status == 137)) || fail "a victim ended by itself, with status $status"
  done
}

step "starting"
# The kernel may at any time turn a barely used stack or heap into 2 MiB of resident memory.
! in_guest || echo never >/sys/kernel/mm/transparent_hugepage/enabled
truncate -s $((scratch_at + share)) disk
echo 'cores: [{count: 2, workers: 1}]' >cores.yaml
"$bin/examples/blockd/blockd" disk "$address" --config cores.yaml 2>daemon.log &
daemon=$!
eventually says daemon.log "bytes on $address"
if in_guest; then
  listeners=$(rdma resource show cm_id | grep LISTEN)
  [[ $listeners == *"src-addr $address "* && $listeners != *$'\n'* ]] || fail "it listens as $listeners"
fi

# Two of these clients overlap, so each core makes the completion channel that it then keeps.
step "bad requests"
BLOCKD_ADDRESS=$address GTEST_FILTER='*' "$bin/tests/examples/blockd_refusals" >refusals.log ||
  fail "a bad request was not refused"
refuses "nothing was written" "${blockctl[@]}" put disk --offset 1
cmp disk <(head -c $((scratch_at + share)) /dev/zero) || fail "a refused request changed the disk"
eventually reports_idle
idle=$(holdings) idle_memory=$(kilobytes RssAnon)
(($(kilobytes VmPin) < 512)) || fail "an idle daemon holds $idle, and its SRQ needs 256 kB"

step "$clients clients, while $((victims * kill_rounds)) others are killed; idle is $idle"
copiers=() killers=()
for ((number = 0; number < clients; ++number)); do
  copy_in_and_out "$number" &
  copiers+=($!)
done
for ((number = 0; number < victims; ++number)); do
  kill_in_mid_transfer "$number" &
  killers+=($!)
done
for killer in "${killers[@]}"; do wait "$killer" || fail "a client could not be killed"; done
touch killing-is-over
for copier in "${copiers[@]}"; do wait "$copier" || fail "a client did not get its data back"; done
for core in 0 1; do says daemon.log "is on core $core" || fail "no client was on core $core"; done

eventually reports_idle
eventually is_back_to_idle
memory=$(kilobytes RssAnon)
step "idle again; memory went from $idle_memory kB to $memory kB"
# malloc keeps some. The buffers of one busy client are 1,088 kB. Outside the guest, huge pages or
# AddressSanitizer would spoil the figure.
! in_guest || ((memory < idle_memory + 1024)) || fail "the daemon's memory did not return to its idle level"

"${blockctl[@]}" load --seconds 1 2>/dev/null | tee load.log
[[ $(<load.log) =~ ^[1-9][0-9.]*\ IOPS,.*p99\ [1-9] ]] || fail "the load mode printed no figures"

step "SIGTERM under load"
start_load last.log
kill -TERM "$daemon"
wait "$daemon" || fail "the daemon exited with status $?"
if wait "$load"; then fail "the last client did not notice"; fi
says last.log connection || fail "the last client was not told that its connection had ended"
cmp <(head -c "$scratch_at" disk) <(cat in.*) || fail "flushed writes are missing from the file"
# Not every warning: a loaded machine gives those about slow callbacks and closes.
if grep -E 'cqrt error|ibv_destroy_cq failed' daemon.log; then fail "cqrt complained"; fi

step "a restart that admits one client"
"$bin/examples/blockd/blockd" disk "$address" --max-clients 1 2>restarted.log &
daemon=$!
eventually says restarted.log "bytes on $address"
start_load only.log
refuses "too many clients" "${blockctl[@]}" size
kill -TERM "$daemon"
wait "$daemon" || fail "the daemon exited with status $?"
step "done"
