#!/usr/bin/env bash
# A short soak on Soft-RoCE ends clean, and has done some of everything.
set -euo pipefail
cd "$(dirname "$0")/../.."

status=0
report=$(build/cqrt soak --device "${CQRT_TEST_DEVICE:-rxe0}" --seconds 9 --seed 1 --json) ||
  status=$?
echo "$report"
((status == 0))
jq --exit-status '.completions > 0 and .queues_closed > 0 and .retired > 0 and
  .released > 0 and .endpoints_closed > 0 and .loans > 0 and
  .shared_endpoints > 0 and .posts_chained > 0 and .waits_for_room > 0 and .own_messages > 0 and
  .shared_messages > 0 and .srq_roll_calls > 0 and
  .lost + .duplicated + .reordered + .leaked_fds == 0' <<<"$report"
