#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>
#include <unordered_map>

#include "runtime/queue/queue_state.h"
#include "runtime/retire/markers.h"

namespace cqrt::detail {

class Retirement;

/// The QPs that are being drained, and the markers that they have in the CQs. The work is done on
/// the housekeeping thread, since modifying a QP is a slow system call.
///
/// Thread: `retire` and `claim_marker` from any; the rest from the housekeeping thread.
/// Lifetime: cores and endpoints share it, since their handles may outlive the Runtime.
class Retirements {
 public:
  explicit Retirements(std::shared_ptr<Services> services) : services_(std::move(services)) {}

  /// See QueueRef::retire.
  std::error_code retire(const std::shared_ptr<QueueState>& queue, ibv_qp* qp,
                         std::function<void(std::error_code)> done, Duration limit) noexcept;

  /// Returns whether a polled entry is a marker, which the host must not see.
  bool claim_marker(const ibv_wc& entry);

  /// An id for a marker on that queue. Empty if the CQ has no room for another; `retirement` is
  /// then advanced when it has.
  std::optional<std::uint64_t> reserve_marker(const QueueState& queue,
                                              const std::shared_ptr<Retirement>& retirement,
                                              bool& waiting);
  /// The marker has come back, was not posted, or is given up. Only the first call counts.
  void release_marker(std::uint64_t wr_id);

  [[nodiscard]] Reactor& reactor() const { return services_->housekeeping; }

 private:
  struct Marker {
    std::uint64_t queue;
    std::shared_ptr<Retirement> retirement;
  };
  struct Waiter {
    std::shared_ptr<Retirement> retirement;
    bool* waiting;  // In `retirement`.
  };
  struct Room {
    unsigned used = 0;
    unsigned size = 0;
    std::deque<Waiter> waiters;
  };

  void offer_room(std::uint64_t queue);

  const std::shared_ptr<Services> services_;
  MarkerIds ids_;
  std::unordered_map<std::uint64_t, Marker> markers_;  // By wr_id.
  std::unordered_map<std::uint64_t, Room> rooms_;      // By queue id.
};

}  // namespace cqrt::detail
