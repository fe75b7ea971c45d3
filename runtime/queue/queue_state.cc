#include "runtime/queue/queue_state.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <new>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/delivery/callback_scope.h"
#include "runtime/queue/close.h"
#include "runtime/queue/queue_timers.h"

namespace cqrt::detail {

/// What most queues never need.
struct QueueState::Extras {
  explicit Extras(QueueState& queue) : timers(queue) {}

  QueueTimers timers;
  std::function<void()> closer;
  std::function<void(QueueStats&)> lister;
  std::atomic<bool> cqrts_own = false;  // seq_cst: the store shows those two to whoever loads it.
  std::atomic<std::uint64_t> slow_calls = 0;  // seq_cst, though it guards no data.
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

void QueueState::create_cq(const std::shared_ptr<DeviceState>& device, unsigned depth,
                           bool own_channel, bool timestamps) {
  EntriesHandler* const entries = consumer.entries();
  // Entries keep their slots until the handler returns, and what it posts may complete before that.
  const unsigned greatest_budget = consumer.has_own_budget() ? consumer.budget() : UINT_MAX;
  const unsigned range = std::min({depth, greatest_budget, BatchBuffer::capacity});
  const bool in_place = entries != nullptr &&
                        device->provider().extended_poll != ExtendedPoll::unusable &&
                        (consumer.ring_size() == 0 || consumer.can_borrow()) &&
                        depth + range <= Cq::deepest_with_markers(*device);
  AdapterClock clock;
  timestamps = timestamps && device->verbs().query_clock(device->context(), clock) == 0 &&
               clock.khz != 0 && clock.mask != 0;

  const CqFeatures got = cq.create(device, home_->index(), depth + (in_place ? range : 0), label(),
                                   own_channel, {.in_place = in_place, .timestamps = timestamps});
  if (entries == nullptr) return;
  entries->range = got.in_place ? range : 0;
  entries->single_threaded = device->provider().extended_poll == ExtendedPoll::single_threaded;
  entries->clock_khz = got.timestamps ? clock.khz : 0;
  entries->clock_mask = clock.mask;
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
  if (const Extras* const extras = extras_.load()) {
    stats.slow_calls = extras->slow_calls;
    // A child may have copied a held mutex.
    if (extras->cqrts_own && !in_child()) extras->lister(stats);
  }
  return stats;
}

void QueueState::on_slow_call(CallTimes times) noexcept {
  try {
    ++extras().slow_calls;
  } catch (const std::bad_alloc&) {
    // The runtime's own count still has it.
  }
  home_->services().slow_calls.report(id(), name_, times);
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

bool QueueState::excludes_extended_poll() const {
  // The core of a pooled queue copies timestamps with one, whatever the pool is doing.
  const bool core_may_poll = consumer.ring_size() != 0 && consumer.entries()->clock_khz != 0;
  return CallbackScope::of(consumer) != nullptr && !core_may_poll;
}

std::error_code QueueState::resize(unsigned depth) {
  if (is_cqrts_own()) return errno_code(EOPNOTSUPP);  // Its room is promised to its endpoints.
  // The provider cannot keep a resize apart from an extended poll.
  const EntriesHandler* const entries = consumer.entries();
  const bool extended = entries != nullptr && (entries->range != 0 || entries->clock_khz != 0);
  if (extended && !lifecycle.closing() && !excludes_extended_poll()) {
    return errno_code(EOPNOTSUPP);
  }
  if (lifecycle.closing() || !lifecycle.try_hold(Hold::call)) return errno_code(ECANCELED);
  while (resizing_.test_and_set()) resizing_.wait(true);  // Pairs with the last resize's clear.
  const int error = cq.resize(std::min(depth, UINT_MAX - range()) + range());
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

void QueueState::make_cqrts_own(std::function<void()> closer,
                                std::function<void(QueueStats&)> lister) {
  extras().closer = std::move(closer);
  extras().lister = std::move(lister);
  extras().cqrts_own = true;
}

void QueueState::close() noexcept {
  is_cqrts_own() ? extras_.load()->closer() : Closer::request(*this);
}

bool QueueState::is_cqrts_own() const {
  const Extras* const extras = extras_.load();
  return extras != nullptr && extras->cqrts_own;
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
