#!/usr/bin/env bash
# One handler passes the same tests on Soft-RoCE with copies, as the system's rdma-core 44 needs,
# and in place with a newer one.
set -euo pipefail
cd "$(dirname "$0")/../.."

# run_tests yes|no: whether entries must be read in place.
run_tests() {
  CQRT_TEST_IN_PLACE=$1 bazel-bin/tests/runtime/entries_test --gtest_brief=1
  CQRT_TEST_IN_PLACE=$1 bazel-bin/tests/runtime/again_with_entries_test --gtest_brief=1
}

system=$(ldconfig -p | sed -n 's/.*libibverbs\.so\.1 .*=> //p' | head -n 1)
release=$(realpath "$system" | sed -E 's/.*\.([0-9]+)\.[0-9]+$/\1/')
if ((release < 59)); then run_tests no; else run_tests yes; fi

if [[ ${CQRT_TEST_NEW_RDMA_CORE-} ]]; then
  export LD_LIBRARY_PATH=$CQRT_TEST_NEW_RDMA_CORE/lib
  run_tests yes
else
  echo "There is no newer rdma-core; see tools/guest/new-rdma-core."
fi
