#pragma once

#include <cqrt/connections.h>
#include <cqrt/cqrt.h>

#include "examples/blockd/registered.h"

namespace blockd {

/// What the clients of one RDMA device share: the queues and, where that is safe, an SRQ.
///
/// Thread: the control thread. Lifetime: the destructor waits for the queues to close.
class Adapter {
 public:
  Adapter(cqrt::Runtime& runtime, ibv_context* context);

  [[nodiscard]] const cqrt::SharedQueues& queues() const { return queues_; }
  /// Empty if each client has receives of its own.
  [[nodiscard]] const cqrt::SharedReceives& receives() const { return receives_; }
  /// The SRQ's PD, or without an SRQ a new one.
  [[nodiscard]] Pd pd_for_client() const;
  /// How to register the buffers that RDMA reads fill.
  [[nodiscard]] unsigned data_access() const;

 private:
  [[nodiscard]] bool is_iwarp() const;
  void share_receives();

  cqrt::Device device_;
  Pd shared_pd_;
  cqrt::SharedReceives receives_;
  cqrt::SharedQueues queues_;
};

}  // namespace blockd
