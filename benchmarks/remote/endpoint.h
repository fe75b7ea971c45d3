#pragma once

#include <cqrt/cqrt.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "benchmarks/remote/resources.h"
#include "benchmarks/remote/traffic.h"

namespace cqrt::bench::remote {

/// One end of one measurement: a Runtime with a queue on each core, the buffers, and QPs that
/// somebody else connects.
///
/// Thread: one owner. Each call waits for the cores.
class Endpoint {
 public:
  /// `spec` must have passed `check`. The cores are the first that `config` lists, or else near
  /// its device. `on_change` runs on a core when it is worth taking a tally.
  /// `between_qps` lets the caller keep up its heartbeats, since thousands of QPs take long.
  Endpoint(ibv_context* context, const Spec& spec, Role role, const Config& config,
           const std::function<void()>& on_change, const std::function<void()>& between_qps = {});
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  [[nodiscard]] ibv_qp* qp(unsigned number) const { return qps_[number].get(); }
  /// What the peer may do to the buffers: no more than the test needs.
  [[nodiscard]] unsigned remote_access() const;
  /// The flags that the buffers are registered with, besides local writes.
  [[nodiscard]] unsigned memory_access() const;
  [[nodiscard]] Region region() const;
  [[nodiscard]] std::vector<unsigned> cpus() const;
  /// Whether every queue is read in place. Empty unless the spec asks for entries.
  [[nodiscard]] std::optional<bool> in_place() const;

  /// Once the QPs are connected.
  void prepare(Region peer);
  /// On the client, once both ends are prepared.
  void start();
  [[nodiscard]] Tally tally();
  /// Whether the first message of each QP is there, at an end that gets data.
  [[nodiscard]] bool has_payload();
  /// Stops the traffic, and checks the data if all of it should have come.
  [[nodiscard]] Tally finish(bool complete);

 private:
  /// Runs `function` on each core in turn.
  void on_each_core(const std::function<void(Traffic&)>& function);

  const Spec spec_;
  const Role role_;
  std::vector<std::unique_ptr<Traffic>> traffic_;
  Runtime runtime_;
  Device device_;
  Buffer buffer_;
  std::vector<Queue> queues_;
  std::vector<OwnedQp> qps_;
};

}  // namespace cqrt::bench::remote
