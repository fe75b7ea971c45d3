#pragma once

#include <cqrt/connections.h>
#include <cqrt/cqrt.h>

#include <string>
#include <vector>

#include "examples/blockd/cm.h"
#include "examples/blockd/registered.h"

namespace blockd {

/// Makes any number of connections to one server, for clients that a guest script steers with
/// SIGUSR1. It reads no events of rdma_cm, and its process ends by being killed.
class Dialer {
 public:
  explicit Dialer(const std::string& address);

  [[nodiscard]] const Pd& pd() const { return pd_; }
  /// Says `Hello`, which rpc_server ignores. No receive is posted.
  [[nodiscard]] cqrt::Endpoint connect();

 private:
  rdma_cm_id* resolve();

  sockaddr_storage address_;
  std::vector<CmId> ids_;
  cqrt::Runtime runtime_{{.cores = {{.count = 1, .wait = cqrt::WaitMode::event}}}};
  Pd pd_;
  cqrt::SharedQueues queues_;
};

/// Prints a line for the script, and waits for its SIGUSR1.
void report_and_wait(const std::string& line);

}  // namespace blockd
