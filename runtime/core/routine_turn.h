#pragma once

// The turn of a queue that is saturated, runs its handler inline, and has nothing else going on. It
// is in a header so that it becomes part of the loop.

#include "runtime/core/extended_poll.h"
#include "runtime/core/polled_queue.h"

namespace cqrt::detail {

[[gnu::always_inline]] inline int PolledQueue::serve_routinely(QueueSet& set) {
  if (routine_ == Routine::in_place) return read_routinely();
  QueueState& queue = *queue_;
  BatchBuffer* const buffer = set.buffers.spare();
  if (buffer == nullptr) [[unlikely]] {
    return 0;
  }
  const int result = queue.cq.poll(token_, {buffer->entries.data(), budget_});
  if (result <= 0) [[unlikely]] {
    return result;
  }
  const auto count = static_cast<unsigned>(result);
  if (count == budget_) [[likely]] {
    queue.counters.budget_exhaustions.add();
  }
  // No retirement waits for a marker, and one that was given up has failed.
  if (!admit(*buffer, count, any_failed({buffer->entries.data(), count}), queue, set,
             set.completions)) [[unlikely]] {
    return result;
  }
  queue.counters.batches.add();
  if (queue.consumer.call_inline(*buffer, set.activity, Since::poll_only)) {
    routine_ = Routine::none;  // Leases may pause it.
  }
  return result;
}

}  // namespace cqrt::detail
