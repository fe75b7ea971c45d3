#!/usr/bin/env bash
# rdma-core's and perftest's own programs pass on sim0, and end when their peer is killed.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"
export LC_ALL=C

# listens PID: on TCP, where these tools swap their QP numbers, or on the fabric.
listens() { [[ $(ss -Hlnp --tcp --unix | grep -E '^tcp|cqrt-sim/[0-9]+/cm/') == *"pid=$1,"* ]]; }

# start_server PROGRAM FLAG...: sets `server`, and `client` to the command of its client.
start_server() {
  local port=$((10000 + RANDOM % 20000))
  while [[ $(ss -Hatn "sport = $port") ]]; do ((++port)); done
  if [[ $1 == rping ]]; then
    "$@" -s -a "$address" >"$work/server.log" 2>&1 &
    client=("$@" -c -a "$address")
  else
    "$@" -p "$port" >"$work/server.log" 2>&1 &
    client=("$@" -p "$port" "$address")
  fi
  server=$!
  await "$1 to listen" listens "$server"
}

# passes TEXT PROGRAM FLAG...: both ends succeed, and the client prints the text.
passes() {
  local attempt status
  step "${*:2}"
  for attempt in {1..20}; do
    start_server "${@:2}"
    status=0
    timeout 120 "${client[@]}" >"$work/client.log" 2>&1 || status=$?
    ((status == 0)) || kill "$server" 2>/dev/null || true
    wait "$server" || status=$?
    ((status != 0)) || break
    # perftest fails if it is kept from its CPU as it calibrates its clock, or before it listens.
    grep -qE 'Correlation coefficient|REJECTED; error: 8' "$work"/*.log || break
  done
  ((status == 0)) || give_up "both ends to succeed, in attempt $attempt"
  expect_text "$work/client.log" "$1"
}

has_ended() { [[ ! -e /proc/$1 || $(<"/proc/$1/stat") == *") Z "* ]]; }

# survives server|client TEXT PROGRAM FLAG...: that end prints the text, and exits.
survives() {
  local -A pid
  step "the $1 of ${*:3}, whose peer is killed"
  start_server "${@:3}"
  "${client[@]}" >"$work/client.log" 2>&1 &
  pid=([server]=$server [client]=$!)
  await "traffic" has_traffic "${pid[client]}"
  if [[ $1 == server ]]; then kill -KILL "${pid[client]}"; else kill -KILL "$server"; fi
  await "its end" has_ended "${pid[$1]}" 2>/dev/null
  wait "${pid[@]}" 2>/dev/null || true
  expect_text "$work/$1.log" "$2"
}

step "ibv_devinfo, as user $UID"
expect_status 0 ibv_devinfo -v
for text in sim0 PORT_ACTIVE 'fe80:0000:0000:0000:'; do expect_text "$work/out" "$text"; done

passes '100 iters' ibv_rc_pingpong -n 100 -c
passes '100 iters' ibv_rc_pingpong -n 100 -e
passes 'clock cycles' ibv_rc_pingpong -n 100 -g 0 -N -t
passes '100 iters' ibv_srq_pingpong -n 100
passes 'rdma-ping-8' rping -C 9 -v -V
passes 'rdma-ping-8' rping -C 9 -v -V -q
for operation in send write read; do
  passes 'BW average' "ib_${operation}_bw" -F -n 100
  passes 't_typical' "ib_${operation}_lat" -F -n 50 -R
done
passes 'BW average' ib_send_bw -F -n 100 -R -q 2 --use-srq
passes 'BW average' ib_atomic_bw -F -n 100

# The other end of these tools has nothing under way, so on an adapter too it would wait for ever.
survives client 'Failed status 12' ib_write_bw -F -D 600
survives client 'Failed status 12' ib_read_bw -F -D 600 -R
for end in server client; do survives "$end" 'DISCONNECT EVENT' rping; done
step "done"
