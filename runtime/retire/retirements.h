#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <unordered_map>

#include "runtime/queue/queue_state.h"
#include "runtime/retire/markers.h"

namespace cqrt::detail {

/// The arguments of QueueRef::retire, which sets `done`, or of QueueRef::release, which does not.
struct RetireRequest {
  ibv_qp* qp = nullptr;
  std::function<void(std::error_code)> done{};
  std::function<void(ibv_qp*)> destroy_qp{};
  std::function<void()> released{};
  Duration limit{};
};

/// The QPs that are being drained, and the markers that they have in the CQs. The work is done on
/// the housekeeping thread, since modifying a QP is a slow system call.
///
/// Thread: `retire` and `claim_marker` from any; the rest from the housekeeping thread.
/// Lifetime: cores and endpoints share it, since their handles may outlive the Runtime.
class Retirements {
 public:
  /// One that posts markers. It must leave each line and give up each marker before it ends.
  class Poster {
   public:
    /// A CQ has room again, and has taken this poster out of its line.
    virtual void on_room() = 0;
    virtual void on_marker(std::uint64_t wr_id) = 0;

   protected:
    ~Poster() = default;
  };
  struct Waiter;
  /// A place in the line for one CQ's room, or none.
  using Place = std::optional<std::list<Waiter>::iterator>;
  struct Waiter {
    Poster* poster;
    Place* place;
  };

  Retirements(std::shared_ptr<Services> services, Duration stall_limit)
      : stall_limit(stall_limit), services_(std::move(services)) {}

  /// If it returns an error or throws std::bad_alloc, it has done nothing.
  std::error_code retire(const std::shared_ptr<QueueState>& queue, RetireRequest request);

  /// Returns whether a polled entry is a marker, which the host must not see.
  bool claim_marker(const ibv_wc& entry) {
    if (!ids_.is_marker(entry.wr_id)) return false;
    note_return(entry.wr_id);
    return true;
  }

  /// An id for a marker on that queue. Empty if the CQ has no room for another, in which case
  /// `place` is in its line.
  std::optional<std::uint64_t> reserve_marker(QueueState& queue, Poster& poster, Place& place);
  void leave_line(const QueueState& queue, Place& place);
  /// The marker was not posted, or has left the CQ. Only the first call counts.
  void release_marker(std::uint64_t wr_id);
  /// Its poster waits for it no more. It keeps its room until a fence shows that it is not in the
  /// CQ.
  void give_up_marker(std::uint64_t wr_id);

  /// Logs a warning, unless several were logged within the last `stall_limit`.
  void warn(const std::string& text);

  [[nodiscard]] Reactor& reactor() const { return services_->housekeeping; }

  std::atomic<Duration> stall_limit;  ///< For any thread. seq_cst, though it guards no data.

 private:
  struct Marker {
    std::shared_ptr<QueueState> queue;
    Poster* poster;  // Null once it is given up.
  };
  struct Room {
    unsigned used = 0;
    unsigned size = 0;
    std::list<Waiter> line;
  };

  void note_return(std::uint64_t wr_id);
  void offer_room(std::uint64_t queue);
  void forget_if_unused(std::uint64_t queue);

  const std::shared_ptr<Services> services_;
  MarkerIds ids_;
  std::unordered_map<std::uint64_t, Marker> markers_;  // By wr_id.
  std::unordered_map<std::uint64_t, Room> rooms_;      // By queue id.
  Time warnings_began_{};
  unsigned warnings_ = 0;
};

}  // namespace cqrt::detail
