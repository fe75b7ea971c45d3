#!/usr/bin/env bash
# Under `cqrt sim`: `cqrt top` tells blockd's troubles apart, and SIGHUP changes its settings.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

cd "$work"
address=$address:7000
configure() { printf '%s\n' 'stats_socket: stats' "$@" >config.yaml; }

# shows TEXT [OTHER_TEXT]: a report has the first, and not the second.
shows() {
  "$cqrt" top stats --once --interval 0.3 >screen
  grep -qE -- "$1" screen && ! grep -qE -- "${2:-^no such line}" screen
}

truncate -s 4K disk
touch daemon deaf
configure
LD_PRELOAD=$bin/tests/examples/slow_disk.so "$bin/examples/blockd/blockd" disk "$address" \
  --config config.yaml 2>daemon &
daemon=$!
await_text daemon serving

step "a client that stops reading"
"$bin/tests/examples/deaf_client" "$address" 8 >deaf 2>&1 &
deaf=$!
await_text deaf connected
kill -USR1 "$deaf"
await "the client to stand out" shows '^client .* 8 .*NO PROGRESS' 'BLOCKED|SATURATED'
kill -KILL "$deaf"

step "a slow disk"
touch blocking
"$bin/examples/blockd/blockctl" "$address" load --depth 4 --seconds 600 >client 2>&1 &
client=$!
await "a blocked worker" shows 'BLOCKED +sim0-0' 'SATURATED|SLOW CALLS'

step "a config that would add a thread"
configure 'slow_limit: 10ms' 'cores: [{workers: 2}]'
kill -HUP "$daemon"
await_text daemon "config.yaml:3:19: 'workers' differs from the running config"
expect_status 0 "$cqrt" top stats --json --interval 0.01
expect_json '.slow_limit_ns == 0 and (.cores[0].workers | length) == 1'

step "a limit that is set on the running daemon"
configure 'slow_limit: 10ms'
kill -HUP "$daemon"
await_text daemon "a callback of queue 'sim0-0' was slow"
await "the latest slow call" shows '^sim0-0 +cqrt-pool0.0 '

step "a saturated pool"
mv blocking computing
await "a saturated worker" shows 'SATURATED +sim0-0' BLOCKED

kill -0 "$client" || give_up "the client to be served throughout"
kill -TERM "$daemon"
expect_exit 0 "$daemon" daemon stopped
