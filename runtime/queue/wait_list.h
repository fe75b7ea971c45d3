#pragma once

#include <cqrt/queue.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>
#include <span>

#include "runtime/base/clock.h"
#include "runtime/base/futex.h"
#include "runtime/base/lists.h"
#include "runtime/queue/burst.h"

namespace cqrt::detail {

/// The bursts of a queue that has no handler, and the threads that wait for them. It needs no fd
/// and no thread, and the core's side takes no lock.
///
/// Thread: `push` and `end` from the core; `take` from any. All atomics are seq_cst: the core adds
/// a burst and then reads `waiters_`, while a waiter counts itself and then looks for bursts.
class WaitList {
 public:
  WaitList() = default;
  WaitList(const WaitList&) = delete;
  WaitList& operator=(const WaitList&) = delete;
  ~WaitList() = default;

  void push(BatchBuffer& burst);
  /// Wakes every waiter. From now on an empty list answers with this errno value.
  void end(int error);

  WaitResult take(std::span<ibv_wc> out, Time deadline);

  /// Removes the bursts that nobody took, once no other thread can reach the list.
  Fifo<Task> leftovers();

 private:
  std::size_t copy_out(std::span<ibv_wc> out, bool& more);
  WaitResult sleep_until_copied(std::span<ibv_wc> out, Time deadline, bool& more);
  void wake_one();

  Inbox<Task> arrivals_;
  Futex changes_ = 0;
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<int> error_ = 0;

  std::mutex mutex_;  // Among waiters, for the rest.
  Fifo<Task> bursts_;
  unsigned taken_of_first_ = 0;
};

}  // namespace cqrt::detail
