#!/usr/bin/env bash
# `cqrt doctor` and `cqrt plan` on a real kernel's devices, limits and NUMA nodes.
set -euo pipefail

# expect STATUS PATTERN... -- COMMAND...
expect() {
  local wanted=$1 patterns=() status=0 output pattern
  shift
  while [[ $1 != -- ]]; do patterns+=("$1") && shift; done
  output=$("${@:2}" 2>&1) || status=$?
  echo "$output"
  ((status == wanted)) || { echo "FAILED: status $status, not $wanted" && exit 1; }
  for pattern in "${patterns[@]}"; do
    grep -Eq "$pattern" <<<"$output" || { echo "FAILED: no line matches $pattern" && exit 1; }
  done
}

expect 0 '^ok +devices +rxe0 opens' '^ok +ports +rxe0 port 1 is ACTIVE' \
  '^ok +device-files +/dev/infiniband/uverbs0' "^ok +provider +rxe0 has the traits of 'rxe'" \
  ${CQRT_TEST_SIW_ADDRESS:+"^ok +provider +siw0 has the traits of 'siw': .*release"} -- build/cqrt doctor

expect 1 '^failed +locked-memory +the limit is 64 KiB' 'cure: ulimit -l' -- \
  prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock build/cqrt doctor

expect 0 'CPU 2 +core 0: .*rxe1 vector 0' 'CPU 3 +core 1: .*rxe1 vector 1' 'CPUs 0-1, not allowed' \
  -- taskset -c 2-3 build/cqrt plan --config <(echo '{device: rxe1, cores: all}')

expect 2 'rxe1. has vectors 0 to 3' -- \
  build/cqrt plan --config <(echo '{device: rxe1, cores: [{vector: 4}]}')
