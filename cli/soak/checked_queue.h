#pragma once

#include <cqrt/queue.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "cli/soak/dice.h"
#include "cli/soak/error_ledger.h"
#include "cli/soak/overlap_detector.h"
#include "cli/soak/stage.h"
#include "cli/soak/territory.h"
#include "cli/soak/whereabouts.h"

namespace cqrt::soak {

using Action = std::function<void()>;

/// A queue of random make, with the reference for its callbacks: where and when they may run, and
/// which errors it may hear of.
///
/// Thread: any, unless a member says otherwise. Lifetime: its callbacks keep the Stage alive, whose
/// owner must keep this alive.
class CheckedQueue {
 public:
  /// Gets entries that were being handled, or had not been asked for yet, when the Stage's clock
  /// showed `time`.
  using Consumer = std::function<void(CheckedQueue&, std::span<const ibv_wc>, std::uint64_t time)>;

  /// What has been done to the queue. As on the Stage, each is set before the act.
  struct History {
    std::atomic<bool> closing = false;
    std::atomic<bool> discarding = false;  ///< Its owner was destroyed.
    /// QPs that would outlive a close, since no retire holds the queue open for them.
    std::atomic<unsigned> unguarded_qps = 0;
    std::atomic<bool> closed_in_use = false;  ///< There were some when it was closed.
    /// A queue on a host's core retires one of its QPs, which its destructor does not wait for.
    std::atomic<bool> retired_from_host_core = false;
  };

  /// `partner` may be null. Throws what Runtime::create_queue throws.
  CheckedQueue(const std::shared_ptr<Stage>& stage, unsigned index, unsigned depth,
               const CheckedQueue* partner, Dice dice, Consumer consumer);

  [[nodiscard]] const QueueRef& ref() const { return ref_; }
  [[nodiscard]] const std::string& description() const { return description_; }
  [[nodiscard]] bool ordered() const {
    return waiter_count_ == 0 ? !parallel() : waiter_count_ == 1;
  }
  [[nodiscard]] bool has_handler() const { return waiter_count_ == 0; }
  [[nodiscard]] bool parallel() const { return dispatch_ == Dispatch::parallel; }
  /// Whether its callbacks run on workers.
  [[nodiscard]] bool pooled() const;
  /// Whether load could move it, unless a partner holds it back.
  [[nodiscard]] bool can_move() const;
  [[nodiscard]] Whereabouts whereabouts() const { return Whereabouts(ref_.stats()); }

  /// Runs `action`, from a callback of this queue that must run alone.
  void run_alone(const Action& action);
  /// Each runs `action` in a callback and returns true, or returns false if the queue is closing.
  bool post(const Action& action);
  bool fence(const Action& action);
  /// Has the next handler call, or the next waiter to wake, run `action`.
  void plant(Action action);
  [[nodiscard]] bool has_planted() const { return has_planted_; }
  void run_planted();

  void throw_from_next_handler() { throw_next_ = true; }
  /// Drops the leases, and checks that their entries have not changed.
  void drop_leases();
  void resize(unsigned depth);
  void close();
  void destroy();
  /// For the driver, after `on_closed`: joins the waiters and makes the last checks.
  void finish();

  History history;
  ErrorLedger errors;

 private:
  class Scope;

  struct Kept {
    Lease lease;
    std::uint64_t digest;
  };

  bool submit(std::error_code (QueueRef::*call)(Action) const, const Action& action);
  [[nodiscard]] std::string describe() const;
  void pin_unless_movable();
  void check_place();
  void work(Dice& dice);
  void note_close(Recall recall);
  void on_completions(Batch batch);
  void on_error(const Error& error);
  void on_closed(std::error_code error);
  void wait_until_closed(Dice dice);
  void violation(Count count, const std::string& message) const;

  Stage& stage_;
  const std::weak_ptr<Stage> shared_stage_;
  const unsigned index_;
  const Consumer consumer_;
  const std::shared_ptr<OverlapDetector> overlaps_;
  const Dispatch dispatch_;
  const std::shared_ptr<Territory> territory_;
  const bool founder_;  // It was not created `with` another.
  const unsigned waiter_count_;
  const bool keeps_;
  const bool dawdles_;
  const bool movable_;
  const bool direct_;
  const bool forks_;
  const std::chrono::microseconds toil_;  // For each batch, while the Stage is heated.
  const std::string description_;
  QueueRef ref_;
  std::vector<std::thread> waiters_;

  std::atomic<bool> closed_ = false;
  std::atomic<bool> pins_ = false;  // These two are relaxed, like the Territory.
  std::atomic<bool> ran_away_ = false;
  std::atomic<bool> throw_next_ = false;
  std::atomic<bool> has_planted_ = false;

  std::mutex mutex_;  // Guards the rest.
  Queue owner_;
  std::vector<Action> planted_;
  std::vector<Kept> kept_;
};

}  // namespace cqrt::soak
