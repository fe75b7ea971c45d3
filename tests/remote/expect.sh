# shellcheck shell=bash
# What the scripts share that run servers and clients, in the guest or under `cqrt sim`.
# Under that, CQRT_TEST_BIN may name another build than bazel-bin's.

in_guest() { [[ -z ${CQRT_SIM_FABRIC-} ]]; }

# shellcheck disable=SC2034  # For the scripts that source this file.
if in_guest; then
  device=rxe0 address=192.0.2.1 bin=$PWD/bazel-bin cqrt=build/cqrt
  [[ ${CQRT_TEST_GUEST-} ]] || {
    echo "run this with: tools/test --guest $0"
    exit 2
  }
else
  device=sim0 address=127.0.0.1 bin=${CQRT_TEST_BIN:-$PWD/bazel-bin}
  cqrt=$bin/cli/cqrt
fi
work=$(mktemp -d)
# shellcheck disable=SC2046  # One process a word.
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT

step() { echo "[$SECONDS s] $*"; }

give_up() {
  echo "expected: $*"
  find "$work" -type f ! -name client.txt -exec tail -v -n 40 {} +
  exit 1
}

# await WHAT COMMAND...: until it succeeds.
await() {
  local deadline=$((SECONDS + 90))
  until "${@:2}"; do
    ((SECONDS < deadline)) || give_up "$1"
    if in_guest; then sleep 0.2; else sleep 0.02; fi
  done
}

# has_traffic PID: whether it has run or slept more than the start of a program takes.
has_traffic() {
  awk 'FILENAME ~ /stat$/ {ticks += $14 + $15} /^voluntary/ {sleeps += $2}
    END {exit !(ticks > 100 || sleeps > 500)}' "/proc/$1/stat" "/proc/$1"/task/*/status
}

# await_text FILE TEXT
await_text() { await "${2@Q} in $1" grep -qF -- "$2" "$1"; }

# expect_text FILE TEXT
expect_text() { grep -qF -- "$2" "$1" || give_up "${2@Q} in $1"; }

# expect_status STATUS COMMAND...: leaves its output in $work/out and $work/err.
expect_status() {
  local status=0
  "${@:2}" >"$work/out" 2>"$work/err" || status=$?
  ((status == $1)) || give_up "exit status $1, not $status, from: ${*:2}"
}

# expect_failure STATUS TEXT COMMAND...
expect_failure() {
  expect_status "$1" "${@:3}"
  expect_text "$work/err" "$2"
}

# expect_exit STATUS PID FILE TEXT: for a background job.
expect_exit() {
  local status=0
  wait "$2" || status=$?
  ((status == $1)) || give_up "exit status $1, not $status, with ${4@Q}"
  expect_text "$3" "$4"
}

# expect_json FILTER: of the last command's output.
expect_json() { [[ $(jq "$1" "$work/out") == true ]] || give_up "$1"; }
