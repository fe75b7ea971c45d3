#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/connection/shared_endpoint.h"

namespace cqrt::detail {

/// A queue's endpoints by their QP's number. The links are in the endpoints, so a lookup touches
/// only one cache line that the completion would not. A number can come twice, since it is free
/// again while its endpoint waits for a fence.
///
/// Thread: the queue's callbacks.
class EndpointTable {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }

  /// Whether its endpoints are too many to stay in the nearest cache.
  [[nodiscard]] bool crowded() const { return size_ > 64; }
  /// Most likely the endpoint with that number, or null. It reads nothing of the endpoint.
  [[nodiscard]] const SharedEndpoint* guess(std::uint32_t qp_num) const {
    return buckets_[bucket_of(qp_num)];
  }

  /// Returns the first endpoint with that number for which `accept` holds, or null.
  template <typename Accept>
  SharedEndpoint* find(std::uint32_t qp_num, const Accept& accept) const {
    SharedEndpoint* each = buckets_[bucket_of(qp_num)];
    while (each != nullptr && !(each->qp_num() == qp_num && accept(*each))) each = each->next;
    return each;
  }

  void add(SharedEndpoint& endpoint) {
    if (++size_ > buckets_.size() / 2) grow();
    link(endpoint);
  }

  void remove(const SharedEndpoint& endpoint) {
    SharedEndpoint** place = &buckets_[bucket_of(endpoint.qp_num())];
    while (*place != &endpoint) place = &(*place)->next;
    *place = endpoint.next;
    --size_;
  }

 private:
  /// A queue often has every second or fourth number, so the low bits would not do.
  [[nodiscard]] std::uint32_t bucket_of(std::uint32_t qp_num) const {
    constexpr std::uint32_t golden_ratio = 0x9e37'79b9;
    return qp_num * golden_ratio >> (32 - bits_);
  }

  void link(SharedEndpoint& endpoint) {
    endpoint.next = std::exchange(buckets_[bucket_of(endpoint.qp_num())], &endpoint);
  }

  void grow() {
    const auto old = std::exchange(buckets_, std::vector<SharedEndpoint*>(2 * buckets_.size()));
    ++bits_;
    for (SharedEndpoint* each : old) {
      while (each != nullptr) link(*std::exchange(each, each->next));
    }
  }

  unsigned bits_ = 3;
  unsigned size_ = 0;
  std::vector<SharedEndpoint*> buckets_ = std::vector<SharedEndpoint*>(1U << bits_);
};

}  // namespace cqrt::detail
