#pragma once

#include <cerrno>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/connection/endpoint_state.h"
#include "runtime/connection/receive_pool.h"
#include "runtime/connection/recipient.h"
#include "runtime/device/status.h"

namespace cqrt::detail {

/// The buffers of an endpoint that has receives of its own and an `on_message`. A protocol may
/// count on each of those receives, so no buffer waits for others to make a list.
///
/// Thread: any. Lifetime: it uses the endpoint only until `stop`.
class QpPool final : public ReceivePool {
 public:
  QpPool(std::shared_ptr<Services> services, ibv_qp* qp, unsigned buffers, unsigned size,
         const std::string& label)
      : ReceivePool(std::move(services), qp->pd,
                    {.buffers = buffers, .size = size, .window = buffers, .list = 1}, label) {
    tray.pool = this;
  }

  /// Returns when no post is under way, and none can start.
  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  /// Why the device has refused a receive, or 0. It is ECANCELED if the QP had failed.
  [[nodiscard]] int refusal() const {
    const std::lock_guard lock(mutex_);
    return error_;
  }

  EndpointState* endpoint = nullptr;  ///< Set before the first refill.
  ReturnTray tray;

 private:
  int post(ibv_recv_wr& first, ibv_recv_wr*& refused) override {
    return post_list(endpoint->qp(), first, refused);
  }
  void after_refill() override {
    if (error_ == 0) return;
    if (is_in_error_state(endpoint->qp())) error_ = ECANCELED;
    stopped_ = true;
    endpoint->review_by(Clock::now());
  }
};

}  // namespace cqrt::detail
