#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <list>
#include <mutex>
#include <span>

namespace cqrt::soft {

/// The flushes that a provider's library has yet to make up for one CQ. They take no slot in its
/// ring and raise no event.
///
/// Thread: every call needs `mutex`. A poll holds it while it reads the ring too, so that no flush
/// overtakes an earlier entry.
class PendingFlushes {
 public:
  void add(std::uint64_t wr_id, std::uint32_t qp_number) {
    requests_.push_back({wr_id, qp_number});
  }

  void drop(std::uint32_t qp_number) {
    requests_.remove_if([&](const Request& request) { return request.qp_number == qp_number; });
  }

  /// Returns how many of `entries` it has filled.
  int take(std::span<ibv_wc> entries) {
    int count = 0;
    for (ibv_wc& entry : entries) {
      if (requests_.empty()) break;
      entry = {};
      entry.wr_id = requests_.front().wr_id;
      entry.status = IBV_WC_WR_FLUSH_ERR;
      entry.qp_num = requests_.front().qp_number;
      requests_.pop_front();
      ++count;
    }
    return count;
  }

  std::mutex mutex;

 private:
  struct Request {
    std::uint64_t wr_id;
    std::uint32_t qp_number;
  };

  std::list<Request> requests_;
};

}  // namespace cqrt::soft
