#include "runtime/delivery/consumer.h"

#include <algorithm>
#include <utility>

#include "runtime/base/prefetch.h"
#include "runtime/delivery/callback_scope.h"

namespace cqrt::detail {
namespace {

/// Enough to keep a worker fed while the core is away. Once they are out, completions gather in
/// the CQ, and the next batches are full ones.
constexpr unsigned batches_per_queue = 8;

std::shared_ptr<Gate> make_gate(const QueueOptions& options, const Site& site, bool pooled) {
  if (options.movable && options.dispatch != Dispatch::parallel && !site.neighbours.empty()) {
    return std::make_shared<MovableGate>(site);
  }
  return pooled ? std::make_shared<Gate>() : nullptr;
}

}  // namespace

std::shared_ptr<void> Consumer::Callback::run(Activity& activity) noexcept {
  const std::unique_ptr<Callback> self(this);
  {
    const Activity::TimedScope watched(activity, consumer_.queue_id_, consumer_.owner_);
    const CallbackScope scope(consumer_);
    try {
      function_();
    } catch (...) {
      consumer_.owner_.on_exception("a retire, release, fence or post callback",
                                    /*others_running=*/false);
    }
    function_ = nullptr;  // Its captures are the host's code too.
  }
  consumer_.after_callback();
  return std::move(owner_);
}

Consumer::Consumer(Owner& owner, std::uint64_t queue_id, QueueOptions& options, const Site& site,
                   bool pooled, const Consumer* with, bool turn_hook)
    : leases(options.depth),
      owner_(owner),
      queue_id_(queue_id),
      handler_(std::move(options.on_completions)),
      parallel_(options.dispatch == Dispatch::parallel),
      pooled_(pooled),
      runner_(*site.runner),
      entries_(options.on_entries
                   ? std::make_unique<EntriesHandler>(*this, std::move(options.on_entries))
                   : nullptr),
      waiters_(handler_ || entries_ ? nullptr : std::make_unique<WaitList>()),
      on_closed_(std::move(options.on_closed)),
      strand_(site.core, options.budget.value_or(BatchBuffer::capacity),
              with != nullptr ? with->strand_.gate : make_gate(options, site, pooled)) {
  if (entries_) handler_ = [this](Batch batch) { entries_->call_with_copies(batch); };
  strand_.own_budget = options.budget.has_value();
  turn_follows_ = on_strand() && turn_hook;
  if (on_strand() && with != nullptr) strand_.gate->contested = true;
  if (!options.movable) pin();
  if (on_strand() || waiters_) ring_size_ = batches_per_queue;
  if (pooled_ && !waiters_ && parallel_) ring_size_ = std::max(ring_size_, 2 * runner_.threads());
}

void Consumer::pin() {
  MovableGate* const gate = MovableGate::of(strand_);
  if (gate != nullptr && !std::exchange(strand_.pins_gate, true)) gate->pin();
}

void Consumer::unpin() noexcept {
  if (std::exchange(strand_.pins_gate, false)) MovableGate::of(strand_)->unpin();
}

void Consumer::request_turns() noexcept {
  owner_.request_turn();
  const MovableGate* const gate = MovableGate::of(strand_);
  if (gate == nullptr) return;
  if (const Site& site = gate->site(); site.request_turn) site.request_turn();
}

void Consumer::read(QueueStats& into, std::uint64_t handed) const {
  into.ring_size = ring_size_;
  if (ring_size_ != 0) into.ring_fill = static_cast<unsigned>(handed - std::min(handed, handled()));
  into.handoff_delay = Duration(handoff_delay_.get());
  into.handler_time = handler_time();
  if (entries_) into.cq_wait = Duration(entries_->cq_wait.get());
  const MovableGate* const gate = MovableGate::of(strand_);
  if (gate != nullptr) gate->read(into);
}

void Consumer::hand_over(BatchBuffer& buffer) {
  buffer.store->claim_spare();
  if (waiters_) return waiters_->push(buffer);
  buffer.concurrent = parallel_;
  submit(buffer);
}

std::shared_ptr<void> BatchBuffer::run(Activity& activity) noexcept {
  prefetch(filled());  // The entries are in the core's cache.
  consumer->handle(*this, activity, Since::anything);
  consumer->after_callback();
  consumer->finish(*this);
  return nullptr;
}

void Consumer::handle_timed(BatchBuffer& buffer, Activity& activity, Since since) noexcept {
  const Activity::TimedScope scope(activity, queue_id_, owner_, since);
  if (buffer.sampled_into == nullptr) return call_handler(buffer);
  const Time start = Clock::now();
  call_handler(buffer);
  record_sample(Clock::now() - start, buffer.sampled_into->handler_time, handler_time_);
  if (!on_strand()) return;
  record_sample(start - buffer.sampled_at, buffer.sampled_into->handoff_delay, handoff_delay_);
}

void Consumer::finish(BatchBuffer& buffer) noexcept {
  // Relaxed: only the handler, which has returned on this thread, takes the count off zero.
  if (buffer.owners.load(std::memory_order_relaxed) == 0) {
    buffer.store->give_back(buffer);
  } else {
    disown(buffer);
  }
  if (backlog_.finish_batch()) owner_.notify_core();
}

void Consumer::watch_progress(std::uint64_t handed, bool paused) {
  static_assert(Milestones::end == Backlog::never);
  std::uint64_t wake_at = 0;
  do {
    if (waiters_) waiters_->fences.pass(discarding() ? Milestones::end : handled());
    wake_at = waiters_ ? waiters_->fences.next() : Backlog::never;
    // At half, so that a slow consumer does not wake the core for every batch.
    if (paused && ring_size_ != 0 && handed - handled() >= ring_size_) {
      wake_at = std::min(wake_at, handed - ring_size_ / 2);
    }
  } while (!backlog_.wake_at(wake_at));
}

void Consumer::keep(BatchBuffer& buffer) noexcept {
  // Relaxed: the handler is an owner throughout, as when a shared_ptr is copied.
  if (buffer.owners.fetch_add(1, std::memory_order_relaxed) != 0) return;
  buffer.owners.fetch_add(1, std::memory_order_relaxed);
  leases.add(buffer.size());
}

void Consumer::disown(BatchBuffer& buffer) noexcept {
  // Pairs with the other owners' decrements: their reads end before the buffer is reused.
  if (buffer.owners.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  const unsigned size = buffer.size();
  buffer.store->give_back(buffer);
  if (leases.remove(size)) owner_.notify_core();
}

void Consumer::discard() noexcept {
  discarding_ = true;
  owner_.notify_core();
}

void Consumer::drop_callbacks() noexcept {
  handler_ = nullptr;
  if (entries_) entries_->drop();
  on_closed_ = nullptr;
  unpin();
}

void Consumer::run_in_order(StrandTask& task, Activity& activity) noexcept {
  if (on_strand()) return submit(task);
  task.run(activity);
}

}  // namespace cqrt::detail
