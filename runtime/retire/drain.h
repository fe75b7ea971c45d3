#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>

#include "runtime/retire/retirements.h"

namespace cqrt::detail {

/// The device's side of a retirement. It moves one QP to the error state, and then awaits a marker
/// through each of its work queues or, on an SRQ, the last-WQE event.
///
/// Thread: the housekeeping thread's. Lifetime: the queues must be held until `give_up`.
class Drain final : private Retirements::Poster {
 public:
  /// `on_progress` is called when a marker is back, or there is room for one.
  Drain(Retirements& all, ibv_qp* qp, std::function<void()> on_progress)
      : all_(all), qp_(qp), on_progress_(std::move(on_progress)) {}

  /// A queue is null if its CQ cannot be watched. Returns 0 or why the drain cannot be confirmed,
  /// which is EOPNOTSUPP if the provider is the cause.
  int begin(DeviceState& device, QueueState* send_queue, QueueState* receive_queue);
  /// Posts the markers that there is room for, and looks for the event. Returns 0 or an errno
  /// value.
  int pursue();
  void look_for_last_wqe_event();
  [[nodiscard]] bool confirmed() const;
  /// Whether all that is missing is an event which the provider may never raise.
  [[nodiscard]] bool may_wait_in_vain() const;
  /// Leaves nothing of the QP behind, whether or not the drain was confirmed.
  void give_up();

 private:
  /// One of the QP's two work queues.
  struct Side {
    enum class Needs { marker_post, marker_return, last_wqe_event, nothing };

    int (*post_marker)(ibv_qp*, std::uint64_t);
    QueueState* queue = nullptr;
    Needs needs = Needs::marker_post;
    std::uint64_t wr_id = 0;
    Retirements::Place place{};
  };

  void on_room() override { on_progress_(); }
  void on_marker(std::uint64_t wr_id) override;
  int find_needs();
  [[nodiscard]] bool provider_can_confirm() const;
  int post_marker(Side& side);
  int move_to_error();

  Retirements& all_;
  ibv_qp* const qp_;
  const std::function<void()> on_progress_;
  DeviceState* device_ = nullptr;
  Side send_{.post_marker = post_send_marker};
  Side receive_{.post_marker = post_receive_marker};
};

}  // namespace cqrt::detail
