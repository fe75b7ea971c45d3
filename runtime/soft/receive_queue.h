#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "runtime/soft/spin_lock.h"

namespace cqrt::soft {

/// The posted receives of a QP or an SRQ, and the senders that wait for one.
///
/// Thread: every call needs `lock`.
class ReceiveQueue {
 public:
  struct Receive {
    std::uint64_t wr_id;
    std::span<const ibv_sge> buffers;  ///< Valid until the next post.
  };

  ReceiveQueue(std::uint32_t depth, std::uint32_t max_sge);

  /// Leaves `request` at the one that it refuses.
  int post(ibv_recv_wr*& request, Followup& followup);
  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] ibv_srq_attr limits() const {
    return {
        .max_wr = static_cast<std::uint32_t>(ring_.size()), .max_sge = max_sge_, .srq_limit = 0};
  }
  Receive pop();
  void clear() { count_ = 0; }
  /// The next post moves that QP on.
  void await(std::uint32_t sender) { waiting_senders_.push_back(sender); }

  SpinLock lock;

 private:
  std::uint32_t max_sge_;
  std::size_t oldest_ = 0;
  std::size_t count_ = 0;
  std::vector<Receive> ring_;
  std::vector<ibv_sge> buffers_;
  std::vector<std::uint32_t> waiting_senders_;
};

/// A shared receive queue.
struct Srq : ibv_srq, Object {
  explicit Srq(const ibv_srq_attr& size) : ibv_srq{}, receives(size.max_wr, size.max_sge) {}

  static Srq& of(ibv_srq* srq) { return *static_cast<Srq*>(srq); }

  int post_recv(ibv_recv_wr*& request);
  /// Raises IBV_EVENT_SRQ_LIMIT_REACHED, and clears the limit. Needs the receives' lock.
  void report_limit();

  AsyncTally async_tally;
  ReceiveQueue receives;
  std::uint32_t limit = 0;  ///< The receives' lock guards it.
};

}  // namespace cqrt::soft
