// The calls into the host: handlers and the other callbacks, inline or through the pool.

#include <bit>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/log.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

class QueueState::CallbackTask final : public Task {
 public:
  CallbackTask(std::shared_ptr<QueueState> queue, std::function<void()> callback)
      : queue_(std::move(queue)), callback_(std::move(callback)) {}

  std::shared_ptr<void> run(Activity& activity) noexcept override {
    const std::unique_ptr<CallbackTask> self(this);
    queue_->call(callback_, activity);
    return std::move(queue_);
  }

 private:
  std::shared_ptr<QueueState> queue_;
  std::function<void()> callback_;
};

std::shared_ptr<void> BatchBuffer::run(Activity& activity) noexcept {
  // The entries are in the core's cache. Asking for all at once overlaps the misses.
  const auto bytes = std::as_bytes(filled());
  for (std::size_t offset = 0; offset < bytes.size(); offset += cache_line) {
    __builtin_prefetch(&bytes[offset]);
  }
  queue->handle(*this, activity);
  queue->finish(*this);
  return nullptr;
}

void QueueState::handle_timed(BatchBuffer& burst, Activity& activity) noexcept {
  const Time start = Clock::now();
  call_handler(burst, activity);
  const Duration time = Clock::now() - start;
  home_->handler_time.record(static_cast<std::uint64_t>(time.count()));
  QueueCounters::blend(counters.handler_time, time);
  if (!pooled()) return;
  const Duration delay = start - burst.sampled_at;
  home_->handoff_delay.record(static_cast<std::uint64_t>(delay.count()));
  QueueCounters::blend(counters.handoff_delay, delay);
}

void QueueState::hand_over(BatchBuffer& burst) {
  if (wait_list_) {
    wait_list_->push(burst);
  } else {
    burst.concurrent = parallel_;
    home_->pool->submit(strand_, burst);
  }
}

void QueueState::finish(BatchBuffer& burst) noexcept {
  // Relaxed: only the handler, which has returned on this thread, takes the count off zero.
  if (burst.owners.load(std::memory_order_relaxed) == 0) {
    home_->store.give_back(burst);
  } else {
    disown(burst);
  }
  if (backlog.finish_burst()) notify_core();
}

void QueueState::keep(BatchBuffer& burst) noexcept {
  // Relaxed: the handler is an owner throughout, as when a shared_ptr is copied.
  if (burst.owners.fetch_add(1, std::memory_order_relaxed) != 0) return;
  burst.owners.fetch_add(1, std::memory_order_relaxed);
  leases.add(burst.size());
}

void QueueState::disown(BatchBuffer& burst) noexcept {
  // Pairs with the other owners' decrements: their reads end before the burst is reused.
  if (burst.owners.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  const unsigned size = burst.size();
  home_->store.give_back(burst);
  if (leases.remove(size) && !home_->services->fork.in_child()) notify_core();
}

void QueueState::run_in_order(std::function<void()> callback) {
  if (pooled()) {
    home_->pool->submit(strand_, *new CallbackTask(shared_from_this(), std::move(callback)));
  } else {
    call(callback, home_->activity);
  }
}

void QueueState::call(const std::function<void()>& callback, Activity& activity) noexcept {
  const Activity::Scope scope(activity, id_);
  try {
    callback();
  } catch (...) {
    contain_exception("a retire, fence or post callback", /*others_running=*/false);
  }
}

void QueueState::contain_exception(const char* thrower, bool others_running) noexcept {
  const Error error = make_error(
      EINTR, label() + ": " + thrower + " threw: " + describe_current_exception() +
                 "; it is not called again for the same work, so catch what you can recover from");
  if (others_running) {
    report(error);
  } else {
    call_on_error(error);
  }
}

void QueueState::call_on_error(const Error& error) noexcept {
  std::string unheard = error.what();
  if (on_error_) {
    try {
      on_error_(error);
      return;
    } catch (const Unheard&) {
      // Logged below.
    } catch (...) {
      unheard += " (and on_error threw: " + describe_current_exception() + ")";
    }
  }
  // A handler may throw on every batch.
  if (!std::has_single_bit(++unheard_errors_)) return;
  if (unheard_errors_ > 2) {
    unheard += " (error " + std::to_string(unheard_errors_) + " of this queue)";
  }
  home_->services->log.write(LogLevel::error, unheard);
}

void QueueState::call_on_closed(std::error_code error) noexcept {
  try {
    if (on_closed_) on_closed_(error);
  } catch (...) {
    home_->services->log.write(LogLevel::error,
                               label() + ": on_closed threw: " + describe_current_exception());
  }
  on_completions_ = nullptr;
  on_error_ = nullptr;
  on_closed_ = nullptr;
}

}  // namespace cqrt::detail
