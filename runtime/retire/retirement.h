#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/base/timers.h"
#include "runtime/retire/drain.h"
#include "runtime/retire/qp_queue.h"
#include "runtime/retire/retirements.h"

namespace cqrt::detail {

/// One call of `retire` or `release`. It drains the QP and then fences its queues, so that all
/// before the markers has been handled. A release goes on to have the QP destroyed and, if the
/// drain was not confirmed, fences the queues once more.
///
/// Thread: the caller's until `send_off`, and then the housekeeping thread's.
/// Lifetime: its timer and mails own it.
class Retirement final : public std::enable_shared_from_this<Retirement>, private Mail {
 public:
  Retirement(Retirements& all, RetireRequest request);

  // Neither of these allocates, so nothing can fail once a queue is held.
  /// Returns 0, or why the call is refused.
  int hold_queues(const std::shared_ptr<QueueState>& owner) noexcept;
  void send_off() noexcept;

 private:
  enum class Stage {
    draining,
    settling,    ///< There is a verdict, but a callback may still be using the QP.
    destroying,  ///< Only in a release, as is the next.
    clearing,    ///< The QP is gone, and its completions may still be in the CQs.
    concluded,
  };

  void deliver() noexcept override;  // Starts the work.
  /// Does whatever has become possible.
  void advance();
  void advance_drain();
  void fence_queues();
  void judge(bool confirmed_before_fences);
  void end_drain(int verdict);
  [[nodiscard]] bool settled() const;
  void destroy_qp();
  void begin_clearing();
  void conclude();

  void schedule_tick();
  void tick();
  void warn_if_held_up(Time now);
  void let_destroyed_queue_go();
  void let_go(QpQueue& queue) const;

  [[nodiscard]] bool handlers_awaited() const;
  [[nodiscard]] QueueState* held_queue_of(const ibv_cq* cq) const;
  [[nodiscard]] int lasting_fault() const;
  [[nodiscard]] bool any_held(bool (*test)(const QueueState&)) const;
  /// A callback for any thread, which has `step` run on the housekeeping thread.
  std::function<void()> back_here(std::function<void()> step);

  Retirements& all_;
  RetireRequest request_;
  const bool releasing_;
  std::uint32_t qp_num_ = 0;
  std::shared_ptr<Retirement> self_while_mailed_;
  std::shared_ptr<DeviceEvents> events_;
  std::vector<QpQueue> queues_;  // The one that was called comes first.
  Drain drain_;
  Stage stage_ = Stage::draining;

  Duration time_left_;
  Duration tick_length_{};
  Time began_{};
  Time last_tick_{};
  Duration warn_after_{};
  Timers::Id timer_{};
  int error_ = 0;
  bool provider_cannot_confirm_ = false;
  std::size_t fences_pending_ = 0;
  std::uint64_t events_due_ = 0;
};

}  // namespace cqrt::detail
