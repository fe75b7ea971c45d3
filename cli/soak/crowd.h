#pragma once

#include <cqrt/queue.h>

#include <atomic>
#include <memory>

#include "cli/soak/dice.h"
#include "cli/soak/pulse.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// Many QPs on one small CQ of a hung adapter, all retired or released at once, and the reference
/// for "each ends within its own limit".
///
/// No clock can tell a slow machine from limits that run in series. So the yardstick is a lone QP
/// on a queue of its own, which is released again and again on the same threads. Load slows it as
/// much as it slows the crowd.
///
/// Thread: the driver's. Lifetime: as for CheckedQueue.
class Crowd {
 public:
  /// Throws what Runtime::create_queue throws.
  Crowd(const std::shared_ptr<Stage>& stage, Dice dice);

  /// Makes the QPs and starts to end them. Throws if the device refuses.
  void start();
  /// Waits for them and closes the queues. If they take too long, it counts a violation and ends
  /// the hang, so that the episode can go on.
  void finish(Pulse& pulse);

 private:
  Queue make_queue(QueueOptions options);
  void retire(ibv_qp* qp);
  void release(const QueueRef& queue, ibv_qp* qp, std::atomic<unsigned>& left);
  void run_lap();

  Stage& stage_;
  const std::weak_ptr<Stage> shared_stage_;
  Dice dice_;
  const unsigned size_;
  const Dispatch dispatch_;
  const bool movable_;
  std::atomic<unsigned> left_ = 0;
  std::atomic<unsigned> yardsticks_left_ = 0;
  std::atomic<bool> resumed_ = false;
  bool finished_ = false;
  Queue queue_;
  Queue yardstick_queue_;
};

}  // namespace cqrt::soak
