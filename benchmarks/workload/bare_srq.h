#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "benchmarks/workload/cache_aligned.h"
#include "benchmarks/workload/fabric.h"

namespace cqrt::bench {

/// A hand-written SRQ with its buffers, which refills in lists. The `wr_id` of a receive is the
/// index of its buffer.
///
/// Thread: one at a time. Lifetime: destroy its QPs first.
class BareSrq {
 public:
  /// Up to this many buffers are out of the SRQ although they were given back.
  static constexpr unsigned list_length = 64;

  /// Posts the buffers.
  BareSrq(ibv_pd* pd, unsigned buffers, unsigned size);
  BareSrq(const BareSrq&) = delete;
  BareSrq& operator=(const BareSrq&) = delete;

  [[nodiscard]] ibv_srq* get() const { return srq_.get(); }
  [[nodiscard]] const std::byte* buffer(std::uint32_t index) const {
    return memory_.data() + index * size_;
  }

  void give_back(std::uint32_t index) {
    list_[listed_].wr_id = index;
    buffers_[listed_].addr = reinterpret_cast<std::uintptr_t>(buffer(index));
    if (++listed_ == list_length) post_list();
  }

 private:
  void post_list();

  std::size_t size_;
  AlignedVector<std::byte> memory_;
  Owned<ibv_mr> region_;
  Owned<ibv_srq> srq_;
  std::size_t listed_ = 0;
  std::array<ibv_recv_wr, list_length> list_{};  // Linked once.
  std::array<ibv_sge, list_length> buffers_{};
};

}  // namespace cqrt::bench
