#pragma once

#include <cqrt/operation.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "runtime/connection/first_exception.h"

namespace cqrt::detail {

/// The endpoints of one queue, and that queue's callbacks.
///
/// Thread: any, but for `distrust` and the `on_` calls, which belong to the queue's callbacks.
class EndpointSet {
 public:
  /// Returns why not, or 0.
  int add(const std::shared_ptr<EndpointState>& endpoint, const ibv_qp* qp);
  /// Before the QP is destroyed, since a new one may take its address.
  void disown(const ibv_qp* qp);
  void remove(const EndpointState& endpoint);
  /// A device that would not drain this QP may yet deliver entries of it.
  void distrust(std::uint32_t qp_num) { distrusted_.insert(qp_num); }
  void close_all(int reason);

  void on_completions(Batch batch);
  void on_error(const Error& error);
  /// Some are left if the queue was closed through its QueueRef, or by the Runtime's end.
  void on_closed(FirstException& thrown);

 private:
  // A number can come twice: it is free again while its endpoint waits for a fence.
  using Endpoints = std::multimap<std::uint32_t, std::shared_ptr<EndpointState>>;

  Endpoints shut(int reason);
  std::vector<std::shared_ptr<EndpointState>> numbered(std::uint32_t qp_num);
  bool is_stale(const ibv_wc& completion);

  std::set<std::uint32_t> distrusted_;  // Written only by callbacks that run alone.

  std::mutex mutex_;
  int refusal_ = 0;
  Endpoints endpoints_;
  std::set<const ibv_qp*> owned_qps_;
};

}  // namespace cqrt::detail
