#pragma once

#include <string>
#include <vector>

#include "benchmarks/cm/channel.h"

namespace cqrt::bench {

/// Connects QPs of one iWARP device to each other, which `testing::connect` cannot do without
/// rdma_cm. It listens on a free port of the device's own address.
///
/// Thread: one owner. Lifetime: destroying it ends the connections.
class IwarpLoopback {
 public:
  /// Throws std::invalid_argument if the device has no IP address.
  explicit IwarpLoopback(const std::string& device);

  /// The first message must come from `active`, as iWARP demands.
  void connect(ibv_qp* active, ibv_qp* passive);

 private:
  OwnedId await_request();
  void await(std::vector<const rdma_cm_id*> ids, rdma_cm_event_type wanted);
  CmEvent next_event();

  const std::string device_;
  const std::string token_;  // Other hosts can reach the port too.
  CmChannel channel_;
  OwnedId listener_;
  Address address_;
  std::vector<OwnedId> ids_;
};

}  // namespace cqrt::bench
