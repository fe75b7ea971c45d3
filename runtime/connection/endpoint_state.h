#pragma once

#include <cqrt/operation.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "runtime/connection/first_exception.h"
#include "runtime/retire/retirements.h"

namespace cqrt::detail {

/// A QP and the lists of its outstanding operations.
///
/// Thread: any, but for `complete`, `is_outstanding` and `end`, which belong to the queue's
/// callbacks. Lifetime: its EndpointSet owns it until it has ended.
class EndpointState final : public std::enable_shared_from_this<EndpointState>, public QpListener {
 public:
  EndpointState(std::shared_ptr<EndpointSet> set, std::shared_ptr<QueueState> queue,
                std::shared_ptr<Retirements> retirements, ibv_qp* qp,
                std::function<void(ibv_qp*)> destroy_qp, std::function<void()> on_closed);

  [[nodiscard]] std::uint32_t qp_num() const { return qp_num_; }

  // These return 0 or an errno value.
  int post(Operation& operation, ibv_send_wr& request) noexcept;
  int post(Operation& operation, ibv_recv_wr& request) noexcept;

  static void complete(const ibv_wc& completion);
  /// Closes if the completion shows that the QP is in the error state.
  void note_status(const ibv_wc& completion) noexcept;
  bool is_outstanding(std::uint64_t wr_id);
  /// Asks the device. False once the endpoint is closing.
  bool qp_has_failed();

  void close() noexcept;
  /// Only once no completion of the QP can be delivered any more.
  void end(FirstException& thrown) noexcept;

 private:
  /// The outstanding operations of one work queue, which complete oldest first.
  struct Outstanding {
    Operation* oldest = nullptr;
    Operation* newest = nullptr;
  };

  void on_qp_failed() noexcept override { close(); }
  template <typename Request>
  int link_and_post(Operation& operation, Request& request, Outstanding& list) noexcept;
  void destroy_qp();
  void on_released();
  void link(Operation& operation, Outstanding& list);
  void unlink(Operation& operation);
  Operation* take_any();

  const std::shared_ptr<EndpointSet> set_;
  const std::shared_ptr<QueueState> queue_;
  const std::shared_ptr<Retirements> retirements_;
  const ForkGuard& fork_;  // A child shares the parent's QP, and may have copied a held mutex.
  ibv_qp* const qp_;
  const std::uint32_t qp_num_;
  const bool reliable_;
  std::function<void(ibv_qp*)> destroy_qp_;  // Empty once it has run.
  std::function<void()> on_closed_;

  std::mutex mutex_;
  bool closing_ = false;
  Outstanding sends_;
  Outstanding receives_;
};

}  // namespace cqrt::detail
