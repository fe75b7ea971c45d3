#pragma once

#include <cqrt/operation.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "cli/soak/checked_endpoint.h"
#include "cli/soak/dice.h"
#include "cli/soak/error_ledger.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// An OperationQueue and its endpoints. Like a client that reconnects, it replaces an endpoint from
/// that endpoint's `on_closed`, which is when the old QP's number is likeliest to come back.
///
/// Thread: the driver's. Lifetime: as for CheckedQueue.
class EndpointQueue {
 public:
  /// Throws what Runtime::create_queue throws.
  EndpointQueue(const std::shared_ptr<Stage>& stage, Dice dice);

  /// Throws if the device refuses.
  void add_endpoint();
  /// Oldest first, with those that have closed.
  [[nodiscard]] std::vector<CheckedEndpoint*> endpoints() const;
  [[nodiscard]] ibv_cq* cq() const { return queue_.queue().cq(); }
  [[nodiscard]] bool at_rest() const;

  void close();
  [[nodiscard]] bool closed() const { return closed_; }

  ErrorLedger errors;

 private:
  [[nodiscard]] bool ends_endpoints() const;
  void reconnect();
  void on_error(const Error& error);
  void on_closed(std::error_code error);

  Stage& stage_;
  const std::weak_ptr<Stage> shared_stage_;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> closed_ = false;

  mutable std::mutex mutex_;  // Guards the next two.
  Dice dice_;
  std::vector<std::unique_ptr<CheckedEndpoint>> endpoints_;
  OperationQueue queue_;
};

}  // namespace cqrt::soak
