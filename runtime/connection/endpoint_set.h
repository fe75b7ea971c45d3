#pragma once

#include <cqrt/operation.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/base/clock.h"
#include "runtime/connection/first_exception.h"
#include "runtime/device/device_events.h"

namespace cqrt::detail {

class AdoptedEndpoint;

/// The endpoints of one OperationQueue, and that queue's callbacks.
///
/// Thread: any, but for the `on_` calls, which belong to the queue's callbacks.
class EndpointSet {
 public:
  explicit EndpointSet(std::shared_ptr<DeviceEvents> events) : events_(std::move(events)) {}

  [[nodiscard]] const std::shared_ptr<DeviceEvents>& events() const { return events_; }
  /// Returns why not, or 0.
  int add(const std::shared_ptr<AdoptedEndpoint>& endpoint);
  void remove(const AdoptedEndpoint& endpoint);
  /// An operation is completed in software. A device that did not drain its QP may be faulty enough
  /// to complete it as well, so for a while no entry is trusted.
  void note_given_up();
  void close_all(int reason);

  void on_completions(Batch batch);
  void on_error(const Error& error);
  /// Some are left if the queue was closed through its QueueRef, or by the Runtime's end.
  void on_closed(FirstException& thrown);

 private:
  // A number can come twice: it is free again while its endpoint waits for a fence.
  using Endpoints = std::multimap<std::uint32_t, std::shared_ptr<AdoptedEndpoint>>;

  bool wary();
  bool is_stale(const ibv_wc& completion);
  void note_hosts_failure(const ibv_wc& completion);

  const std::shared_ptr<DeviceEvents> events_;
  // Relaxed: it is set by a callback that runs alone, and parallel handlers only clear it.
  std::atomic<Time> wary_until_{};

  std::mutex mutex_;  // Taken before an endpoint's.
  int refusal_ = 0;
  Endpoints endpoints_;
};

}  // namespace cqrt::detail
