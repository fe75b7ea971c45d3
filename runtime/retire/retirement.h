#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/base/timers.h"
#include "runtime/queue/queue_state.h"
#include "runtime/retire/drain.h"
#include "runtime/retire/retirements.h"

namespace cqrt::detail {

/// A fence whose callback is cqrt's own, and may run on any thread. False if the queue refuses.
bool fence_for_cqrt(QueueState& queue, std::function<void()> callback);

/// One call of `retire` or `release`. It drains the QP and then fences its queues, so that all
/// before the markers has been handled. A release goes on to have the QP destroyed and, if the
/// drain was not confirmed, fences the queues once more.
///
/// Thread: the caller's until `send_off`, and then the housekeeping thread's.
/// Lifetime: its timer and messages own it.
class Retirement final : public std::enable_shared_from_this<Retirement>, private Message {
 public:
  Retirement(Retirements& all, RetireRequest request);

  // Neither of these allocates, so nothing can fail once a queue is held.
  /// Returns 0, or why the call is refused.
  int hold_queues(const std::shared_ptr<QueueState>& owner) noexcept;
  void send_off() noexcept;

 private:
  enum class Stage {
    draining,
    judging,     ///< The fences have passed, and `on_event` is to hear of the QP's last events.
    destroying,  ///< Only in a release, as is the next.
    clearing,    ///< The QP is gone, and its completions may still be in the CQs.
    concluded,
  };

  void deliver() noexcept override;  // Starts the work.
  /// Does whatever has become possible.
  void advance();
  void advance_drain();
  void on_fenced(bool confirmed_before);
  void judge();
  void end_drain(int error);
  void begin_clearing();
  void conclude(int error);

  void schedule_tick();
  void tick();
  void warn_if_held_up(Time now);
  void let_destroyed_queue_go();
  void let_go(std::size_t index);

  [[nodiscard]] bool releasing() const { return !request_.done; }
  [[nodiscard]] DeviceEvents& events() const { return *queues_.front()->cq.device().events(); }
  [[nodiscard]] QueueState* queue_of(const ibv_cq* cq) const;
  [[nodiscard]] int lasting_fault() const;
  [[nodiscard]] bool any_queue(bool (*test)(const QueueState&)) const;
  /// A callback for any thread, which has `step` run on the housekeeping thread.
  std::function<void()> back_here(std::function<void()> step);
  void fence_queues();

  Retirements& all_;
  RetireRequest request_;
  std::uint32_t qp_num_ = 0;
  std::shared_ptr<Retirement> self_while_mailed_;
  /// Those that it holds, which refuse none of its posts and fences. The first gets the callbacks.
  std::vector<std::shared_ptr<QueueState>> queues_;
  /// The QP's other queue if that is closing, and may still hand on completions.
  std::shared_ptr<QueueState> unheld_;
  Drain drain_;
  Stage stage_ = Stage::draining;

  Duration time_left_;
  Duration tick_length_{};
  Time began_{};
  Time last_tick_{};
  Duration warn_after_;
  Timers::Id timer_{};
  int error_ = 0;
  std::size_t handlers_pending_ = 0;
  std::size_t fences_pending_ = 0;
  bool fenced_after_confirmation_ = false;
  std::uint64_t events_due_ = 0;
};

}  // namespace cqrt::detail
