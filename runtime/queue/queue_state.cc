#include "runtime/queue/queue_state.h"

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/queue/close.h"
#include "runtime/queue/queue_timers.h"

namespace cqrt::detail {

/// What most queues never need.
struct QueueState::Extras {
  explicit Extras(QueueState& queue) : timers(queue) {}

  QueueTimers timers;
  std::function<void()> closer;
  std::atomic<bool> has_closer = false;  // seq_cst: the store shows `closer` to whoever loads it.
};

QueueState::QueueState(std::uint64_t id, std::shared_ptr<HomeCore> home, bool pooled,
                       QueueOptions options, unsigned ack_batch)
    : cq(ack_batch),
      faults(std::move(options.on_error)),
      name_(std::move(options.name)),
      home_(std::move(home)),
      consumer(*this, id, options, home_->site(pooled), pooled,
               options.with ? &Access::state(options.with)->consumer : nullptr,
               home_->has_turn_hook()) {}

QueueState::~QueueState() { delete extras_.load(); }

std::string QueueState::label_for(std::uint64_t id, const std::string& name) {
  return "queue " + (name.empty() ? "#" + std::to_string(id) : quote(name));
}

QueueStats QueueState::stats() const {
  QueueStats stats{.id = id(), .name = name_, .core = home_->index()};
  stats.holder_core = stats.core;
  counters.read(stats);
  cq.read(stats);
  consumer.read(stats, counters.batches.get());
  // A core that runs a movable queue's strand polls it by a loan too, which is no news to the host.
  if (consumer.pooled() || consumer.waiters() != nullptr) {
    stats.loans = counters.loans.count();
    if (counters.loans.now() && consumer.waiters() != nullptr) {
      stats.holder = Holder::waiter;
    } else if (consumer.pooled() && (counters.loans.now() || stats.holder_core != stats.core)) {
      stats.holder = Holder::pool;
    }
  }
  return stats;
}

void QueueState::notify_core() noexcept {
  if (home_->services().fork.in_child()) return;  // It may drop a Lease. The core is the parent's.
  // Pairs with the exchange in deliver: either the core has yet to look, or this sends again.
  if (notice_sent_.exchange(true)) return;
  self_while_mailed_ = shared_from_this();
  if (!home_->mailbox().send(*this)) self_while_mailed_.reset();
}

void QueueState::deliver() noexcept {
  const std::shared_ptr<QueueState> self = std::move(self_while_mailed_);
  notice_sent_.exchange(false);
  if (poller != nullptr) poller->reconsider();
}

void QueueState::release(Hold hold) noexcept {
  if (lifecycle.release(hold)) notify_core();
}

std::error_code QueueState::resize(unsigned depth) {
  if (is_cqrts_own()) return errno_code(EOPNOTSUPP);  // Its room is promised to its endpoints.
  if (lifecycle.closing() || !lifecycle.try_hold(Hold::call)) return errno_code(ECANCELED);
  while (resizing_.test_and_set()) resizing_.wait(true);  // Pairs with the last resize's clear.
  const int error = cq.resize(depth);
  if (error == 0) consumer.leases.set_limit(depth);
  resizing_.clear();
  resizing_.notify_one();
  if (error == 0) notify_core();
  release(Hold::call);
  return error == 0 ? std::error_code() : errno_code(error);
}

QueueState::Extras& QueueState::extras() {
  Extras* existing = extras_.load();
  if (existing != nullptr) return *existing;
  auto made = std::make_unique<Extras>(*this);
  return extras_.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
}

QueueTimers& QueueState::timers() { return extras().timers; }

void QueueState::detach_timers() {
  if (Extras* const extras = extras_.load()) extras->timers.detach();
}

void QueueState::leave_close_to(std::function<void()> closer) {
  extras().closer = std::move(closer);
  extras().has_closer = true;
}

void QueueState::close() noexcept {
  is_cqrts_own() ? extras_.load()->closer() : Closer::request(*this);
}

bool QueueState::is_cqrts_own() const {
  const Extras* const extras = extras_.load();
  return extras != nullptr && extras->has_closer;
}

void QueueState::retain_waiters() noexcept {
  if (consumer.waiters() != nullptr && consumer.waiters()->retain()) consumer.discard();
}

void QueueState::release_waiters() noexcept {
  if (consumer.waiters() == nullptr) return;
  // seq_cst, against the request to close: one of the two sees the other, and tells the core.
  if (consumer.waiters()->release() && lifecycle.closing()) notify_core();
}

}  // namespace cqrt::detail
