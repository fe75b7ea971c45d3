#include "runtime/queue/wait_list.h"

#include <algorithm>
#include <cerrno>

#include "runtime/base/errors.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

void WaitList::push(BatchBuffer& burst) {
  arrivals_.push(burst);
  wake_one();
}

void WaitList::wake_one() {
  if (waiters_.load() == 0) return;
  changes_.fetch_add(1);
  futex_wake(changes_, 1);
}

void WaitList::end(int error) {
  error_.store(error);
  changes_.fetch_add(1);
  futex_wake(changes_);
}

WaitResult WaitList::take(std::span<ibv_wc> out, Time deadline) {
  bool more = false;
  WaitResult result{.count = copy_out(out, more)};
  if (result.count == 0) {
    waiters_.fetch_add(1);
    result = sleep_until_copied(out, deadline, more);
    waiters_.fetch_sub(1);
  }
  // A burst wakes one waiter, so what did not fit is this one's to pass on.
  if (more) wake_one();
  return result;
}

WaitResult WaitList::sleep_until_copied(std::span<ibv_wc> out, Time deadline, bool& more) {
  while (true) {
    const std::uint32_t changes = changes_.load();
    const int error = error_.load();  // Read first, so that it hides no burst pushed before it.
    if (const std::size_t count = copy_out(out, more); count != 0) return {.count = count};
    if (error != 0) return {.error = errno_code(error)};
    if (Clock::now() >= deadline) return {.error = errno_code(ETIMEDOUT)};
    futex_wait(changes_, changes, deadline);
  }
}

std::size_t WaitList::copy_out(std::span<ibv_wc> out, bool& more) {
  const std::lock_guard lock(mutex_);
  arrivals_.take_all(bursts_);
  std::size_t copied = 0;
  while (copied < out.size() && !bursts_.empty()) {
    auto& burst = static_cast<BatchBuffer&>(*bursts_.front());
    if (burst.queue->discarding()) {
      more = false;
      return copied;
    }
    const auto rest = burst.filled().subspan(taken_of_first_);
    const std::size_t count = std::min(rest.size(), out.size() - copied);
    std::ranges::copy(rest.first(count), out.subspan(copied).begin());
    copied += count;
    taken_of_first_ += static_cast<unsigned>(count);
    if (taken_of_first_ == burst.size()) {
      bursts_.pop();
      taken_of_first_ = 0;
      burst.queue->finish(burst);
    }
  }
  more = !bursts_.empty();
  return copied;
}

Fifo<Task> WaitList::leftovers() {
  arrivals_.take_all(bursts_);
  return std::exchange(bursts_, {});
}

}  // namespace cqrt::detail
