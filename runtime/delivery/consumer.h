#pragma once

#include <cqrt/queue.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/base/access.h"
#include "runtime/base/probes.h"
#include "runtime/delivery/backlog.h"
#include "runtime/delivery/buffer_store.h"
#include "runtime/delivery/entries_handler.h"
#include "runtime/delivery/wait_list.h"
#include "runtime/pool/movable_gate.h"
#include "runtime/pool/runner.h"

namespace cqrt::detail {

/// Takes a queue's batches to the host, and runs the queue's other callbacks in order with them.
/// It is one of three kinds:
///
///   inline   The core calls the handler: `call_inline`.
///   strand   A runner calls the handler: `hand_over` puts the batch on the strand, or the runner
///            polls a lent queue and uses `call_lent`. The runner is a pool or, for a movable queue
///            without one, a core's own thread.
///   waiters  There is no handler: `hand_over` puts the batch on the WaitList.
///
/// Thread: any, unless a member says otherwise.
class Consumer {
 public:
  /// What a consumer asks of its queue.
  class Owner : public SlowCallListener {
   public:
    /// Has the core look at the queue again. Lock-free, and allocates nothing.
    virtual void notify_core() noexcept = 0;
    /// Has the core take a turn, so that the host's `on_turn` runs. As cheap as `notify_core`.
    virtual void request_turn() noexcept = 0;
    /// Called in the catch block, where the handler runs.
    virtual void on_exception(const char* thrower, bool others_running) noexcept = 0;
    /// A closing queue drops entries, because `on_entries` keeps returning without reading any.
    virtual void on_unread_entries() noexcept = 0;
    [[nodiscard]] virtual bool closing() const = 0;
    [[nodiscard]] virtual bool in_child() const = 0;

   protected:
    ~Owner() = default;
  };

  /// One of the queue's callbacks other than the handler. Running it deletes it.
  class Callback : public StrandTask {
   public:
    /// The runner keeps `queue` for as long as it uses the strand.
    Callback(Consumer& consumer, std::shared_ptr<void> queue, std::function<void()> function)
        : consumer_(consumer), owner_(std::move(queue)), function_(std::move(function)) {}
    virtual ~Callback() = default;

    std::shared_ptr<void> run(Activity& activity) noexcept final;
    [[nodiscard]] const std::shared_ptr<void>& owner() const { return owner_; }

   private:
    Consumer& consumer_;
    std::shared_ptr<void> owner_;
    std::function<void()> function_;
  };

  /// Takes the handler and `on_closed` out of `options`. `site` is where
  /// the home core has the callbacks run, and `pooled` says whether that is its pool. `with` is
  /// null, or a consumer whose callbacks must never overlap with this one's. `turn_hook` says
  /// whether the core has an `on_turn`.
  Consumer(Owner& owner, std::uint64_t queue_id, QueueOptions& options, const Site& site,
           bool pooled, const Consumer* with, bool turn_hook);
  Consumer(const Consumer&) = delete;
  Consumer& operator=(const Consumer&) = delete;
  ~Consumer() { unpin(); }

  [[nodiscard]] Owner& owner() const { return owner_; }
  [[nodiscard]] const std::uint64_t& queue_id() const { return queue_id_; }
  [[nodiscard]] unsigned budget() const { return strand_.budget.load(std::memory_order_relaxed); }
  /// Otherwise it follows the config, and may grow.
  [[nodiscard]] bool has_own_budget() const { return strand_.own_budget; }
  /// On the core.
  void follow_budget(unsigned budget) {
    if (!has_own_budget()) strand_.budget.store(budget, std::memory_order_relaxed);
  }
  /// Whether callbacks run in the pool, as those of a queue with waiters may too.
  [[nodiscard]] bool pooled() const { return pooled_; }
  [[nodiscard]] bool parallel() const { return parallel_; }
  /// Whether its runner can poll the queue. Parallel handlers need the core to feed them.
  [[nodiscard]] bool can_borrow() const {
    return on_strand() && !waiters_ && (!parallel_ || runner_.threads() == 1);
  }
  /// Null if there is a handler.
  [[nodiscard]] WaitList* waiters() const { return waiters_.get(); }
  /// Null unless the handler is `on_entries`. A batch then reaches it as copied entries.
  [[nodiscard]] EntriesHandler* entries() const { return entries_.get(); }
  /// How many batches may be handed over and not yet handled. Zero for an inline consumer.
  [[nodiscard]] unsigned ring_size() const { return ring_size_; }
  [[nodiscard]] std::uint64_t handled() const { return backlog_.handled(); }
  [[nodiscard]] Duration handler_time() const { return Duration(handler_time_.get()); }
  void read(QueueStats& into, std::uint64_t handed) const;

  // On the core, whose `activity` it is. `buffer` is the spare one of its store.

  /// Returns whether a Lease has kept the buffer.
  [[gnu::always_inline]] bool call_inline(BatchBuffer& buffer, Activity& activity,
                                          Since since) noexcept {
    handle(buffer, activity, since);
    // Relaxed: only the handler, which has returned on this thread, takes the count off zero.
    if (buffer.owners.load(std::memory_order_relaxed) == 0) [[likely]] {
      return false;
    }
    buffer.store->claim_spare();
    disown(buffer);
    return true;
  }
  void hand_over(BatchBuffer& buffer);
  /// Puts a task on the strand.
  void submit(StrandTask& task) noexcept { runner_.submit(strand_, task); }
  /// Keeps a movable queue, and its partners, at home until its callbacks are dropped.
  void pin();
  /// Runs `callback` after every handler call and callback started so far. Allocates nothing.
  void run_in_order(std::unique_ptr<Callback> callback, Activity& activity) noexcept {
    run_in_order(*callback.release(), activity);
  }
  void run_in_order(StrandTask& task, Activity& activity) noexcept;
  /// Passes the waiters' fences that are due, and asks to notify the core of the next progress that
  /// matters to it. `handed` counts the batches handed over.
  void watch_progress(std::uint64_t handed, bool paused);

  // In the strand's serial turn.

  void after_callback() noexcept {
    if (turn_follows_) request_turns();
  }
  void set_source(Source* source) { strand_.source = source; }
  /// Returns whether a Lease has kept the buffer, which is then no longer the caller's.
  bool call_lent(BatchBuffer& buffer, Activity& activity) noexcept {
    handle(buffer, activity, Since::poll_only);
    finish_lent();
    // Relaxed, as in call_inline.
    if (buffer.owners.load(std::memory_order_relaxed) == 0) return false;
    disown(buffer);
    return true;
  }

  void finish_lent() noexcept {
    after_callback();
    backlog_.finish_lent_batch();
  }

  // For the token's holder, if it may run the handler.

  /// The call is sampled unless `sampled_into` is null.
  void call_in_place(FullCursor& cursor, Activity& activity, BatchHistograms* sampled_into,
                     Since since) noexcept {
    const Activity::TimedScope scope(activity, queue_id_, owner_, since);
    const Time start = sampled_into != nullptr ? Clock::now() : Time{};
    probe::handler_start(queue_id_, &cursor);
    entries_->call(cursor);
    probe::handler_end(queue_id_);
    if (sampled_into == nullptr) return;
    record_sample(Clock::now() - start, sampled_into->handler_time, handler_time_);
  }

  // On any thread.

  /// The worker or waiter is done with a batch that was handed over.
  void finish(BatchBuffer& buffer) noexcept;
  /// Adds an owner to a buffer, for a Lease.
  void keep(BatchBuffer& buffer) noexcept;
  void disown(BatchBuffer& buffer) noexcept;

  /// No further completion reaches the host.
  void discard() noexcept;
  [[nodiscard]] bool discarding() const { return discarding_.load(); }
  // In the queue's last callback. The first passes on what the host's function throws.
  void call_on_closed(std::error_code error) const {
    if (on_closed_) on_closed_(error);
  }
  void drop_callbacks() noexcept;

  LeaseCount leases;

 private:
  friend struct BatchBuffer;

  [[nodiscard]] bool on_strand() const { return strand_.gate != nullptr; }
  void request_turns() noexcept;
  void unpin() noexcept;
  [[gnu::always_inline]] void handle(BatchBuffer& buffer, Activity& activity,
                                     Since since) noexcept {
    if (discarding()) [[unlikely]] {
      return;
    }
    if (buffer.sampled_into != nullptr || activity.timer.on()) [[unlikely]] {
      return handle_timed(buffer, activity, since);
    }
    const Activity::Scope scope(activity, queue_id_);
    call_handler(buffer);
  }
  void handle_timed(BatchBuffer& buffer, Activity& activity, Since since) noexcept;
  [[gnu::always_inline]] void call_handler(BatchBuffer& buffer) noexcept {
    probe::handler_start(queue_id_, &buffer);
    try {
      handler_(Access::make<Batch>(buffer.entries.data(), buffer.size()));
    } catch (...) {
      owner_.on_exception("on_completions", parallel_);
    }
    probe::handler_end(queue_id_);
  }

  // The core and the workers read these for every batch.
  Owner& owner_;
  const std::uint64_t queue_id_;
  std::function<void(Batch)> handler_;
  const bool parallel_;
  const bool pooled_;
  bool turn_follows_ = false;  // Each call on the strand is followed by a turn of the core.
  std::atomic<bool> discarding_ = false;  // seq_cst: see DriverSeat::wait_out_turn.
  unsigned ring_size_ = 0;
  Runner& runner_;  // That of the home core.
  const std::unique_ptr<EntriesHandler> entries_;
  const std::unique_ptr<WaitList> waiters_;

  // These are seldom touched, and keep the above off the cache lines of the strand and the backlog.
  std::function<void(std::error_code)> on_closed_;
  Counter handoff_delay_;  // A moving average, as is the next.
  Counter handler_time_;

  Strand strand_;
  Backlog backlog_;
};

}  // namespace cqrt::detail
