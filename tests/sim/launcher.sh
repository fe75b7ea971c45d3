#!/usr/bin/env bash
# `cqrt sim` hands its command the words, the signals and a fabric of its own, and leaves nothing.
set -euo pipefail
# shellcheck source=tests/remote/expect.sh
source "$(dirname "$0")/../remote/expect.sh"
sim=("$cqrt" sim)

step "words, input and the exit status"
expect_status 7 "${sim[@]}" -- sh -c 'cat; printf "[%s]" "$@"; exit 7' sh a,b '' --help -- <<<in
[[ $(<"$work/out") == $'in\n[a,b][][--help][--]' ]] || give_up "the words as they were given"
expect_status 0 "${sim[@]}" --like mlx5 --delay='0.2 ms' printenv CQRT_SIM_DELAY_NS CQRT_SIM_LIKE
[[ $(<"$work/out") == $'200000\nmlx5' ]] || give_up "the options, without a -- after them"
LD_LIBRARY_PATH=/other expect_status 0 "${sim[@]}" -- printenv LD_LIBRARY_PATH
expect_text "$work/out" /sim:/other

step "bad usage"
expect_failure 2 "no command" "${sim[@]}" --
expect_failure 2 "use one of bnxt_re" "${sim[@]}" --like mlx9 -- true
expect_failure 2 "needs a unit" "${sim[@]}" --delay 5 -- true
expect_failure 2 "--delay" "${sim[@]}" --delay -1ms -- true
expect_failure 127 "cannot run 'no-such-program'" "${sim[@]}" -- no-such-program
expect_failure 126 "cannot run" "${sim[@]}" -- "$work"
install -D "$cqrt" "$work/alone/bin/cqrt"
expect_failure 1 "libexec/cqrt/sim" "$work/alone/bin/cqrt" sim -- true
rm -r "$work/alone"

step "cqrt's own commands see the device"
expect_status 0 "${sim[@]}" --like efa -- "$cqrt" doctor
expect_text "$work/out" "sim0 has the traits of 'efa'"

step "another fabric is out of reach, and a signal ends the command and all that it had"
mkdir "$work/tmp"
TMPDIR=$work/tmp "${sim[@]}" -- "$bin/examples/rpc/rpc_server" "$address" 7002 >"$work/log" 2>&1 &
server=$!
await_text "$work/log" listening
expect_failure 1 rdma_connect "$bin/examples/rpc/rpc_client" "$address" 7002
mapfile -t sockets < <(find "/proc/$server/fd" -lname 'socket:*' -printf '%l\n' | tr -dc '0-9\n')
names=$(grep -wFf <(printf '%s\n' "${sockets[@]}") /proc/net/unix | awk '{print $8}')
[[ $names == *@cqrt-sim/* && $(wc -l <<<"$names") == "${#sockets[@]}" ]] || give_up "only Unix sockets"
kill -TERM "$server"
expect_exit 0 "$server" "$work/log" "stopped after"
! grep -F "$(grep -o '@cqrt-sim/[0-9]*/' <<<"$names" | sed -n 1p)" /proc/net/unix ||
  give_up "no name left on the fabric"
[[ -z $(ls -A "$work/tmp") ]] || give_up "no file left"
step "done"
