#include "runtime/core/core_state.h"

#include <bit>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/core/direct_wait.h"
#include "runtime/core/job.h"
#include "runtime/core/polled_queue.h"

namespace cqrt::detail {

CoreState::CoreState(unsigned index, CorePlan plan, bool host_driven, CoreLinks links)
    : index_(index),
      host_driven_(host_driven),
      plan_(std::move(plan)),
      links_(std::move(links)),
      activity_(links_.services->watchdog),
      reactor_(links_.services->fork),
      loop_(reactor_, activity_, tuning_, host_driven, links_) {}

ThreadRole CoreState::role() const {
  return {.role = Role::core, .runtime = &services(), .core = index_};
}

void CoreState::set_hooks(CoreHooks hooks) {
  hooks_ = std::move(hooks);
  has_turn_hook_ = hooks_.on_turn != nullptr;
  if (!has_turn_hook_) return;
  pool_site_.request_turn = [this] { request_turn(); };
  loop_.set_turn_hook([this] {
    bool found_work = false;
    if (started_) guard("on_turn", [&] { found_work = hooks_.on_turn(); });
    return found_work;
  });
}

void CoreState::start(const std::function<void()>& pin) {
  thread_ = start_thread(
      "cqrt-core" + std::to_string(index_), role(),
      [this, &pin] {
        pin();
        loop_.queues().buffers.spare();  // Maps the first buffers before any completion needs them.
        if (links_.pool != nullptr) loop_.queues().loans.prepare(loop_.queues());
        activity_.wake();
        const Activity::Scope scope(activity_, Activity::no_queue);
        if (hooks_.on_start) hooks_.on_start();
        started_ = true;
      },
      [this] {
        loop_.run();
        if (!services().fork.in_child()) finish();
      });
}

void CoreState::stop() {
  if (thread_.joinable()) {
    mailbox().post([this] { loop_.stop(); });
    thread_.join();
    return;
  }
  while (!seat_.try_enter()) seat_.wait_out_turn();
  const ThreadRole outer = std::exchange(this_thread_role(), role());
  finish();
  this_thread_role() = outer;
  seat_.leave();
}

void CoreState::finish() {
  if (finished_.exchange(true)) return;
  activity_.wake();  // A host's core may be asleep, and the host's code still runs here.
  mailbox().close();
  while (!jobs_.empty()) (*jobs_.begin())->end();
  if (started_ && hooks_.on_exit) guard("on_exit", hooks_.on_exit);
  loop_.shut_down();
  hooks_ = {};
}

unsigned CoreState::poll(unsigned budget, Duration timeout) noexcept {
  if (services().fork.in_child()) return 0;
  if (!host_driven_) {
    if (!misuse_logged_.exchange(true)) {
      services().log.write(LogLevel::error,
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
  if (!seat_.try_enter()) return progress;
  if (!finished_) {
    ThreadRole& current = this_thread_role();
    const ThreadRole outer = std::exchange(current, role());
    if (host_driven_ && !std::exchange(started_, true)) {
      loop_.start();
      if (hooks_.on_start) guard("on_start", hooks_.on_start);
    }
    progress = loop_.poll(budget);
    current = outer;
  }
  seat_.leave();
  return progress;
}

void CoreState::make_direct(QueueState& queue) {
  queue.consumer.waiters()->direct = std::make_unique<DirectWait>(queue, loop_.queues());
}

void CoreState::attach(std::shared_ptr<QueueState> queue) {
  queue_count_.fetch_add(1, std::memory_order_relaxed);  // See queue_count.
  mailbox().post([this, queue = std::move(queue)] { PolledQueue::attach(loop_.queues(), queue); });
}

std::error_code CoreState::post(std::function<void()> function) {
  if (services().fork.in_child()) return errno_code(ECHILD);
  if (!function) return errno_code(EINVAL);
  return unless_out_of_memory([&] {
    const bool accepted = mailbox().post(
        [this, function = std::move(function)] { call_host("a posted function", function); },
        &post_lane_);
    return accepted ? std::error_code() : errno_code(ECANCELED);
  });
}

void CoreState::request_turn() noexcept {
  if (services().fork.in_child()) return;
  // Pairs with the exchange in deliver: either the hook has yet to run, or this sends again.
  if (!turn_requested_.exchange(true)) mailbox().send(*this);
}

bool CoreState::follow(const CorePlan& plan) noexcept {
  if (!tuning_.follow(plan)) return false;
  request_turn();
  return true;
}

void CoreState::deliver() noexcept {
  turn_requested_.exchange(false);
  loop_.follow_tuning();
}

void CoreState::on_slow_call(CallTimes times) noexcept {
  services().slow_calls.report(0, {}, times);
}

void CoreState::log_exception(const char* thrower) noexcept {
  if (!std::has_single_bit(++exceptions_)) return;  // A hook may throw on every turn.
  services().log.write(LogLevel::error,
                       label() + ": " + thrower + " threw: " + describe_current_exception() +
                           " (exception " + std::to_string(exceptions_) + " on this core)");
}

CoreStats CoreState::stats() const {
  CoreStats stats{
      .index = index_,
      .cpu = host_driven_ ? std::nullopt : std::optional(plan_.cpu),
      .group = plan_.group,
      .queues = queue_count(),
      .pool = index_,
  };
  loop_.read(stats);
  if (links_.pool != nullptr) links_.pool->read(stats);
  return stats;
}

}  // namespace cqrt::detail
