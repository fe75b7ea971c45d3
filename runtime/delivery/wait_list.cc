#include "runtime/delivery/wait_list.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/errors.h"
#include "runtime/delivery/consumer.h"

namespace cqrt::detail {

WaitList::~WaitList() {
  arrivals_.take_all(batches_);
  while (auto* const buffer = static_cast<BatchBuffer*>(batches_.pop())) {
    buffer->store->give_back(*buffer);
  }
}

void WaitList::push(BatchBuffer& buffer) {
  arrivals_.push(buffer);
  wake_one();
}

void WaitList::wake_one() {
  if (waiters_.load() == 0) return;
  changes_.fetch_add(1);
  futex_wake(changes_, 1);
}

bool WaitList::waited_on_this_cpu() const {
  return last_cpu_.load(std::memory_order_relaxed) == sched_getcpu();
}

void WaitList::end(int error) {
  error_.store(error);
  changes_.fetch_add(1);
  futex_wake(changes_);
}

WaitResult WaitList::take(std::span<ibv_wc> out, Time deadline) {
  // A thread that was cancelled in here would take the token, or a count of waiters, with it.
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  bool more = false;
  WaitResult result{.count = copy_out(out, more)};
  if (result.count == 0) {
    waiters_.fetch_add(1);
    result = sleep_until_copied(out, deadline, more);
    waiters_.fetch_sub(1);
  }
  // A batch wakes one waiter, so what did not fit is this one's to pass on. So is the token.
  if (more || direct) wake_one();
  pthread_setcancelstate(cancel_state, nullptr);
  return result;
}

WaitResult WaitList::sleep_until_copied(std::span<ibv_wc> out, Time deadline, bool& more) {
  while (true) {
    const std::uint32_t changes = changes_.load();
    const int error = error_.load();  // Read first, so that it hides no batch pushed before it.
    if (const std::size_t count = copy_out(out, more); count != 0) return {.count = count};
    if (error != 0) return {.error = errno_code(error)};
    if (const std::size_t count = poll_directly(out, deadline, more); count != 0) {
      return {.count = count};
    }
    if (Clock::now() >= deadline) return {.error = errno_code(ETIMEDOUT)};
    last_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    futex_wait(changes_, changes, deadline);
  }
}

std::size_t WaitList::poll_directly(std::span<ibv_wc> out, Time deadline, bool& more) {
  if (!direct || !direct->take_token()) return 0;
  std::size_t count = copy_out(out, more);  // What the core polled before the loan comes first.
  if (count == 0) count = direct->poll(out, deadline);
  direct->put_token_back();
  return count;
}

std::size_t WaitList::copy_out(std::span<ibv_wc> out, bool& more) {
  const std::lock_guard lock(mutex_);
  arrivals_.take_all(batches_);
  std::size_t copied = 0;
  while (copied < out.size() && !batches_.empty()) {
    auto& buffer = static_cast<BatchBuffer&>(*batches_.front());
    if (buffer.consumer->discarding()) {
      more = false;
      return copied;
    }
    const auto rest = buffer.filled().subspan(taken_of_first_);
    const std::size_t count = std::min(rest.size(), out.size() - copied);
    std::ranges::copy(rest.first(count), out.subspan(copied).begin());
    copied += count;
    taken_of_first_ += static_cast<unsigned>(count);
    if (taken_of_first_ == buffer.size()) {
      batches_.pop();
      taken_of_first_ = 0;
      buffer.consumer->finish(buffer);
    }
  }
  more = !batches_.empty();
  return copied;
}

bool WaitList::retain() {
  retainers_.fetch_add(1);
  return dismissed_.load();
}

bool WaitList::dismiss() {
  dismissed_.store(true);
  return retained();
}

}  // namespace cqrt::detail
