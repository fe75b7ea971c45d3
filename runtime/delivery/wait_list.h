#pragma once

#include <cqrt/queue.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <climits>
#include <memory>
#include <mutex>
#include <span>

#include "runtime/base/clock.h"
#include "runtime/base/futex.h"
#include "runtime/base/lists.h"
#include "runtime/base/milestones.h"
#include "runtime/delivery/batch_buffer.h"

namespace cqrt::detail {

/// The batches of a queue that has no handler, and the threads that wait for them. It needs no fd
/// and no thread, and the core's side takes no lock.
///
/// Thread: `push`, `end` and `fences` are the core's; the rest are any thread's. All atomics are
/// seq_cst: the core adds a batch and then reads `waiters_`, while a waiter counts itself and then
/// looks for batches.
class WaitList {
 public:
  /// How a waiter polls the CQ itself, when the core has lent it.
  class Direct {
   public:
    virtual ~Direct() = default;

    /// False if the core or another waiter has the token. Whoever leaves it calls `wake_one`.
    virtual bool take_token() noexcept = 0;
    /// Waits for completions. Returns zero at the deadline, and when the core needs the token.
    virtual std::size_t poll(std::span<ibv_wc> out, Time deadline) noexcept = 0;
    virtual void put_token_back() noexcept = 0;
  };

  /// Gives back the buffers of the batches that nobody took.
  ~WaitList();

  void push(BatchBuffer& buffer);
  /// Wakes every waiter. From now on an empty list answers with this errno value.
  void end(int error);
  void wake_one();
  /// Whether the last waiter to sleep did so on the caller's CPU, and so is likely to need it.
  [[nodiscard]] bool waited_on_this_cpu() const;

  WaitResult take(std::span<ibv_wc> out, Time deadline);

  // A fence or a retirement needs completions to be taken, so it retains the waiters through a
  // close. But a waiter that was dismissed, by hearing that the queue is closed, will not come
  // back. The later of `retain` and `dismiss` therefore returns true, and its caller must discard.
  bool retain();
  bool dismiss();
  /// Returns whether it was the last to retain them.
  bool release() { return retainers_.fetch_sub(1) == 1; }
  [[nodiscard]] bool retained() const { return retainers_.load() != 0; }

  Milestones fences;               ///< Against the number of batches that waiters have taken.
  std::unique_ptr<Direct> direct;  ///< Null, or set before the list is shared.

 private:
  std::size_t copy_out(std::span<ibv_wc> out, bool& more);
  WaitResult sleep_until_copied(std::span<ibv_wc> out, Time deadline, bool& more);
  std::size_t poll_directly(std::span<ibv_wc> out, Time deadline, bool& more);

  Inbox<StrandTask> arrivals_;
  Futex changes_ = 0;
  std::atomic<unsigned> waiters_ = 0;
  std::atomic<int> error_ = 0;
  std::atomic<unsigned> retainers_ = 0;
  std::atomic<bool> dismissed_ = false;
  std::atomic<int> last_cpu_ = INT_MIN;  // Relaxed: it is only a hint.

  std::mutex mutex_;  // Among waiters, for the rest.
  Fifo<StrandTask> batches_;
  unsigned taken_of_first_ = 0;
};

}  // namespace cqrt::detail
