#pragma once

#include <cqrt/connections.h>

#include <memory>
#include <string>

#include "runtime/connection/shared_queue.h"
#include "runtime/device/device_state.h"

namespace cqrt::detail {

/// The options of one call of SharedQueues::open: checked, and then made into an endpoint.
///
/// Thread: the caller's.
class EndpointPlan {
 public:
  /// Throws Error if no such endpoint could be made on that device.
  EndpointPlan(EndpointOptions options, const DeviceState& device);

  [[nodiscard]] const std::string& label() const { return label_; }
  /// The room that it needs on a CQ, beside that of its SRQ.
  [[nodiscard]] unsigned entries() const { return options_.sends + options_.receives; }
  /// Null if it has none.
  [[nodiscard]] const std::shared_ptr<SrqPool>& srq() const { return srq_; }
  [[nodiscard]] unsigned srq_entries() const;

  /// Creates the QP and adds its endpoint to `home`. The caller holds `queue`, and has reserved the
  /// room. If this throws, the QP is gone again.
  std::shared_ptr<SharedEndpoint> carry_out(SharedQueue& home, std::shared_ptr<QueueState> queue,
                                            Retirements& retirements);

 private:
  [[noreturn]] void refuse(const std::string& reason) const;
  void check_sizes() const;
  [[nodiscard]] ibv_qp_init_attr attributes_for(ibv_cq* cq) const;
  [[nodiscard]] ibv_qp_cap limits_of(ibv_qp* qp, const ibv_qp_init_attr& asked,
                                     const ibv_qp_init_attr& answered) const;
  void prepare_for_receives(ibv_qp* qp) const;

  EndpointOptions options_;
  const DeviceState& device_;
  const std::string label_;
  const std::shared_ptr<SrqPool> srq_;
};

}  // namespace cqrt::detail
