#!/usr/bin/env bash
# in_guest.sh FOLDER: runs the released examples in FOLDER on Soft-RoCE, for tests/checks/released.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"
PATH=$1:$PATH

step "the small examples"
expect_status 0 ping_pong rxe0
expect_text "$work/out" "the counter is 200"
expect_status 0 migration rxe0
[[ $(grep -c ': 100 writes$' "$work/out") == 4 ]] || give_up "100 writes in each of four ways"

step "blockd stores a file and gives it back"
files=$(mktemp -d)
size=$((1024 * 1024 + 4321))
head -c "$size" /dev/urandom >"$files/in"
truncate -s 2M "$files/disk"
blockd "$files/disk" "$address:7000" 2>"$work/daemon.log" &
daemon=$!
await_text "$work/daemon.log" "bytes on $address:7000"
client=(blockctl "$address:7000" --timeout 120)
expect_status 0 "${client[@]}" put "$files/in"
expect_status 0 "${client[@]}" get "$files/out" --length "$size"
cmp "$files/in" "$files/out" || give_up "the bytes that were put"

step "blockd stops cleanly"
kill -TERM "$daemon"
wait "$daemon" || give_up "exit status 0 from the daemon"
cmp --bytes="$size" "$files/in" "$files/disk" || give_up "the bytes in the daemon's file"
! grep -q 'cqrt error' "$work/daemon.log" || give_up "no error from cqrt"
