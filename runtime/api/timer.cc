// A queue's timer, as <cqrt/timer.h> declares it.

#include <cqrt/timer.h>

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/queue/queue_state.h"
#include "runtime/queue/queue_timers.h"

namespace cqrt {
namespace {

detail::QueueTimers& timers_of(const QueueRef& queue) {
  if (!queue) throw detail::make_error(EINVAL, "Timer: the queue is empty; pass one that is open");
  return detail::Access::state(queue)->timers();
}

}  // namespace

Timer::Timer(const QueueRef& queue, std::function<void()> callback)
    : queue_(queue), timers_(&timers_of(queue)), node_{.callback = std::move(callback)} {
  if (!node_.callback) {
    throw detail::make_error(EINVAL, "Timer: the callback is empty; pass one to call");
  }
  timers_->welcome(node_);
}

std::error_code Timer::start(std::chrono::nanoseconds delay) noexcept {
  const int error = timers_->start(node_, detail::deadline_after(detail::Clock::now(), delay));
  return error == 0 ? std::error_code() : detail::errno_code(error);
}

bool Timer::cancel() noexcept { return timers_->cancel(node_); }

}  // namespace cqrt
