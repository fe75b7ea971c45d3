#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <system_error>
#include <vector>

#include "runtime/base/timers.h"
#include "runtime/queue/queue_state.h"
#include "runtime/retire/retirements.h"

namespace cqrt::detail {

/// Drains one QP: moves it to the error state, waits for a marker through each of its work queues
/// (or, on an SRQ, for the last-WQE event), and then fences its queues, so that all before the
/// markers has been handled.
///
/// Thread: the housekeeping thread's. Lifetime: its timer and messages own it.
class Retirement : public std::enable_shared_from_this<Retirement> {
 public:
  /// The caller took a Hold::retire on `owner`, and on `other` unless that is null. So neither
  /// refuses a post or a fence of this retirement.
  Retirement(Retirements& all, std::shared_ptr<QueueState> owner, std::shared_ptr<QueueState> other,
             ibv_qp* qp, std::function<void(std::error_code)> done, Duration limit);

  void start();
  /// Does whatever has become possible.
  void advance();
  void on_marker(std::uint64_t wr_id);

 private:
  /// One of the QP's two work queues.
  struct Side {
    enum class Needs { marker_post, marker_return, last_wqe_event, nothing };

    int (*post_marker)(ibv_qp*, std::uint64_t);
    QueueState* queue = nullptr;
    Needs needs = Needs::marker_post;
    std::uint64_t wr_id = 0;
    bool waiting_for_room = false;
  };

  QueueState* queue_of(const ibv_cq* cq) const;
  int begin_drain();
  int move_to_error();
  void pursue(Side& side);
  void tick();
  void schedule_tick();
  [[nodiscard]] bool confirmed() const;
  [[nodiscard]] int lasting_fault() const;
  [[nodiscard]] bool any_queue(bool (*test)(const QueueState&)) const;
  /// A callback for any thread, which has `step` run on the housekeeping thread.
  std::function<void()> back_here(std::function<void()> step);
  void fence(QueueState& queue, std::function<void()> step);
  void fence_queues();
  void on_fenced(bool confirmed_before);
  void finish(int error);
  void release_last_queue();

  Retirements& all_;
  std::vector<std::shared_ptr<QueueState>> queues_;  // Those it holds, the owner first.
  ibv_qp* const qp_;
  std::function<void(std::error_code)> done_;
  Side send_{.post_marker = post_send_marker};
  Side receive_{.post_marker = post_receive_marker};

  Duration time_left_;
  Duration tick_length_{};
  Time last_tick_{};
  Timers::Id timer_{};
  int error_ = 0;
  std::size_t handlers_pending_ = 0;
  std::size_t fences_pending_ = 0;
  bool finished_ = false;
};

}  // namespace cqrt::detail
