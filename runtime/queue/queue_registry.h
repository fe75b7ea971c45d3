#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/base/clock.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

/// A runtime's queues, from their creation until `on_closed` has returned.
///
/// Thread: any. A core takes the lock only inside the host's own calls.
class QueueRegistry {
 public:
  /// False once the registry is shut.
  bool add(const std::shared_ptr<QueueState>& queue);
  void remove(const QueueState& queue);

  /// Null if there is none.
  [[nodiscard]] std::shared_ptr<QueueState> find(std::uint64_t id) const;
  /// Oldest first.
  [[nodiscard]] std::vector<std::shared_ptr<QueueState>> all() const;
  /// The oldest queue with a greater id, or null. Walking by this needs no memory.
  [[nodiscard]] std::shared_ptr<QueueState> after(std::uint64_t id) const;

  void shut();
  bool wait_until_empty(Duration timeout) const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable emptied_;
  std::map<std::uint64_t, std::shared_ptr<QueueState>> queues_;
  bool shut_ = false;
};

}  // namespace cqrt::detail
