#pragma once

#include <cqrt/config.h>
#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "benchmarks/subjects/subject.h"

namespace cqrt::bench {

/// This machine or device cannot run a case. The text is the reason.
struct Skip : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The device and the CPUs of a whole run. The CPUs come from the runtime's own plan, so the
/// baselines obey the config, the affinity mask and the cgroup exactly as cqrt does.
///
/// Thread: one owner, which must not be pinned while the Testbed is made.
class Testbed {
 public:
  /// With no `device` it takes the config's, else an RDMA device as Runtime::open does, else the
  /// software one. Throws Error if the device, the GID or the config cannot be used.
  Testbed(const std::string& device, std::optional<unsigned> gid_index, const Config& config);

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] std::optional<unsigned> gid_index() const { return gid_index_; }
  [[nodiscard]] unsigned port() const { return port_; }
  [[nodiscard]] const std::string& device() const { return device_; }
  [[nodiscard]] bool is_soft() const { return device_ == "soft"; }
  /// What a reader must know about figures from this device; empty for an adapter.
  [[nodiscard]] const std::string& device_note() const { return device_note_; }
  /// The processor and the CPUs in use.
  [[nodiscard]] std::string machine() const;
  [[nodiscard]] std::size_t max_cores() const { return cores_.size(); }

  /// Throws Skip if the plan has fewer cores.
  [[nodiscard]] Setup setup(std::size_t cores = 1) const;
  /// One core and a worker. Throws Skip if there is only one CPU.
  [[nodiscard]] Setup setup_with_worker() const;
  /// With a worker for `cqrt-pool`, and without one for any other subject.
  [[nodiscard]] Setup setup_for(const std::string& subject) const;
  /// One core and that many workers. If they need every CPU, the core shares one with a worker.
  /// Throws Skip if there are fewer CPUs than workers.
  [[nodiscard]] Setup setup_with_pool(std::size_t workers) const;

  /// Off the first core and, if possible, off its worker. Throws Skip if there is only one CPU.
  [[nodiscard]] unsigned generator_cpu() const;
  [[nodiscard]] bool has_cpu_for_both_worker_and_generator() const { return spare_.size() > 1; }

  /// Throws Skip if the device cannot have so many.
  void require(std::size_t cqs, std::size_t connections) const;
  /// Throws Skip if the device cannot have an SRQ and a CQ of these sizes.
  void require_srq(std::size_t receives, std::size_t cq_depth) const;

 private:
  void require_within(std::size_t needed, std::size_t allowed, const char* what) const;
  void open(const std::string& device);
  void plan(Config config);

  std::optional<unsigned> gid_index_;
  unsigned port_ = 1;
  std::shared_ptr<ibv_context> context_;
  std::string device_;
  std::string device_note_;
  std::optional<ibv_device_attr> limits_;
  Setup shared_;
  std::vector<unsigned> cores_;
  std::vector<unsigned> spare_;  // Every CPU but the first core's: its worker, then the nearest.
};

}  // namespace cqrt::bench
