#!/usr/bin/env bash
# In the guest: the manual's bpftrace script draws every step for one queue of blockd.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"

mount -t debugfs debugfs /sys/kernel/debug
truncate -s 1M "$TMPDIR/disk"
"$bin/examples/blockd/blockd" "$TMPDIR/disk" "$address:7000" 2>"$work/daemon" &
daemon=$!
await_text "$work/daemon" serving

step "attaching"
bpftrace -B line --no-warnings -p "$daemon" docs/monitoring/latency.bt "$device-0" >"$work/trace" 2>&1 &
tracer=$!
await_text "$work/trace" Tracing

step "traffic"
"$bin/examples/blockd/blockctl" "$address:7000" load --seconds 3 --timeout 120
kill -TERM "$daemon"
wait "$daemon"
wait "$tracer"
cat "$work/trace"
for histogram in wake_to_poll poll_to_handler handler loan close; do
  grep -A1 -F "@${histogram}_us:" "$work/trace" | grep -q '|' || give_up "a histogram of $histogram"
done
