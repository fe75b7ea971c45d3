#include "runtime/core/core_state.h"

#include <bit>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/core/job.h"
#include "runtime/core/polled_queue.h"

namespace cqrt::detail {

CoreState::CoreState(CorePlan plan, std::shared_ptr<Home> home, Housekeeper& housekeeper)
    : plan_(std::move(plan)),
      home_(std::move(home)),
      loop_(*home_, housekeeper,
            {.wait = plan_.wait, .max_spin = plan_.max_spin, .ack_batch = plan_.ack_batch}) {}

ThreadRole CoreState::role() const {
  return {.role = Role::core, .runtime = home_->services.get(), .core = home_->index};
}

void CoreState::set_hooks(CoreHooks hooks) {
  hooks_ = std::move(hooks);
  if (!hooks_.on_turn) return;
  loop_.set_turn_hook([this] {
    bool found_work = false;
    if (started_) guard("on_turn", [&] { found_work = hooks_.on_turn(); });
    return found_work;
  });
}

void CoreState::start(const std::function<void()>& pin) {
  thread_ = start_thread(
      "cqrt-core" + std::to_string(home_->index), role(),
      [this, &pin] {
        pin();
        home_->store.spare();  // Maps the first buffers before any completion needs them.
        if (hooks_.on_start) hooks_.on_start();
        started_ = true;
      },
      [this] {
        loop_.run();
        if (!home_->services->fork.in_child()) finish();
      });
}

void CoreState::stop() {
  if (thread_.joinable()) {
    home_->reactor.mailbox().post([this] { loop_.stop(); });
    thread_.join();
    return;
  }
  while (!home_->seat.try_enter()) home_->seat.wait_out_turn();
  const ThreadRole outer = std::exchange(this_thread_role(), role());
  finish();
  this_thread_role() = outer;
  home_->seat.leave();
}

void CoreState::finish() {
  if (finished_.exchange(true)) return;
  home_->reactor.mailbox().close();
  while (!jobs_.empty()) (*jobs_.begin())->end();
  if (started_ && hooks_.on_exit) guard("on_exit", hooks_.on_exit);
  loop_.shut_down();
  hooks_ = {};
}

unsigned CoreState::poll(unsigned budget, Duration timeout) noexcept {
  if (home_->services->fork.in_child()) return 0;
  if (!home_->host_driven) {
    if (!misuse_logged_.exchange(true)) {
      home_->services->log.write(LogLevel::error,
                                 label() +
                                     " has a thread of its own, so `poll` does nothing; ask "
                                     "for host cores in the runtime's options");
    }
    return 0;
  }
  // Not in a core's callback, which must not block.
  if (timeout > Duration::zero() && this_thread_role().role != Role::core) {
    loop_.sleep_for_host(timeout);
  }
  return drive(budget).completions;
}

Loop::Progress CoreState::drive(unsigned budget) noexcept {
  Loop::Progress progress;
  if (!home_->seat.try_enter()) return progress;
  if (!finished_) {
    ThreadRole& current = this_thread_role();
    const ThreadRole outer = std::exchange(current, role());
    if (home_->host_driven && !std::exchange(started_, true)) {
      loop_.start();
      if (hooks_.on_start) guard("on_start", hooks_.on_start);
    }
    progress = loop_.poll(budget);
    current = outer;
  }
  home_->seat.leave();
  return progress;
}

void CoreState::attach(std::shared_ptr<QueueState> queue) {
  home_->reactor.mailbox().post(
      [this, queue = std::move(queue)] { PolledQueue::attach(loop_.queues(), queue); });
}

std::error_code CoreState::post(std::function<void()> function) {
  if (home_->services->fork.in_child()) return errno_code(ECHILD);
  if (!function) return errno_code(EINVAL);
  const bool accepted = home_->reactor.mailbox().post(
      [this, function = std::move(function)] { call_host("a posted function", function); });
  return accepted ? std::error_code() : errno_code(ECANCELED);
}

void CoreState::log_exception(const char* thrower) noexcept {
  if (!std::has_single_bit(++exceptions_)) return;  // A hook may throw on every turn.
  home_->services->log.write(LogLevel::error,
                             label() + ": " + thrower + " threw: " + describe_current_exception() +
                                 " (exception " + std::to_string(exceptions_) + " on this core)");
}

CoreStats CoreState::stats() const {
  CoreStats stats{
      .index = home_->index,
      .cpu = home_->host_driven ? std::nullopt : std::optional(plan_.cpu),
      .group = plan_.group,
      .queues = home_->queues.load(std::memory_order_relaxed),
      .batch_size = home_->batch_size.read(),
      .handoff_delay_ns = home_->handoff_delay.read(),
      .handler_time_ns = home_->handler_time.read(),
  };
  loop_.read(stats);
  return stats;
}

}  // namespace cqrt::detail
