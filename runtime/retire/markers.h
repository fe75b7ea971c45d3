#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>

namespace cqrt::detail {

/// Names the markers that `retire` posts, without reserving any wr_id: they count up from a random
/// 64-bit number, and only those that were issued are recognised. So a marker that comes back after
/// its retirement gave up is still hidden, and cannot confirm a later one.
///
/// Thread: `issue` from the housekeeping thread; `is_marker` from any.
class MarkerIds {
 public:
  MarkerIds();

  std::uint64_t issue() { return first_ + issued_.fetch_add(1); }
  /// seq_cst, like `issue`, which comes before the post.
  [[nodiscard]] bool is_marker(std::uint64_t wr_id) const {
    return wr_id - first_ < issued_.load();
  }

 private:
  std::uint64_t first_;
  std::atomic<std::uint64_t> issued_ = 0;
};

// Each posts an empty request to a QP in the error state, which flushes it after all before it.
// They return 0 or an errno value.
int post_send_marker(ibv_qp* qp, std::uint64_t wr_id);
int post_receive_marker(ibv_qp* qp, std::uint64_t wr_id);

}  // namespace cqrt::detail
