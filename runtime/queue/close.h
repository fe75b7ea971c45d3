#pragma once

#include <functional>
#include <memory>
#include <unordered_set>

#include "runtime/base/blocking_calls.h"
#include "runtime/queue/queue_registry.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

/// Closes a runtime's queues. close.cc has the steps in order, with the thread that takes each.
///
/// Thread: `start` and `stop` are called while the housekeeping thread is not running.
class Closer {
 public:
  using QueuePointer = std::shared_ptr<QueueState>;

  Closer(std::shared_ptr<Services> services, QueueRegistry& registry)
      : services_(std::move(services)), registry_(registry), destroys_(*services_) {}

  void start(std::function<void()> on_thread_start) { destroys_.start(std::move(on_thread_start)); }
  /// Tries each remaining CQ once more, and leaves those still in use to their device.
  void stop();

  static void request(QueueState& queue) noexcept;
  /// The core calls this whenever it reconsiders a queue.
  void poll_rest_if_sealed(const QueuePointer& queue);

  /// What a closing queue waits for, in words.
  static const char* awaited_by(const QueueState& queue);

 private:
  struct Disposal;

  void await_handlers(const QueuePointer& queue);
  void leave_core(const QueuePointer& queue);
  void try_destroy(const std::shared_ptr<Disposal>& disposal);
  void conclude(const std::shared_ptr<Disposal>& disposal, int error);
  void announce(Disposal& disposal, int error);
  void finish(const QueuePointer& queue, int error);

  const std::shared_ptr<Services> services_;
  QueueRegistry& registry_;
  BlockingCalls destroys_;
  std::unordered_set<std::shared_ptr<Disposal>> awaiting_retry_;
};

}  // namespace cqrt::detail
