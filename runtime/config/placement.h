#pragma once

#include <cqrt/config.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "affinity/topology.h"
#include "runtime/config/plan.h"

namespace cqrt::detail {

/// This machine as the process may use it. Throws Error.
affinity::Topology read_host();

/// Throws Error unless the kernel then reports the calling thread on that CPU alone.
void pin_this_thread(unsigned cpu);

struct DevicePlacement {
  std::optional<unsigned> numa{};   ///< Empty where the system does not say.
  std::vector<unsigned> vectors{};  ///< The completion vector of each core of the plan.
};

/// A Config planned for this machine, and the means to carry the plan out.
///
/// Thread: any.
class Placement {
 public:
  /// Throws Error if the config is faulty or does not fit the CPUs that are allowed. With
  /// `starts_threads`, it claims the CPUs of the plan for as long as it lives.
  explicit Placement(const Config& config, bool starts_threads = true);
  ~Placement();

  [[nodiscard]] const Plan& plan() const;
  /// The same threads with the settings of `config`: see detail::replan.
  [[nodiscard]] Plan replan(const Config& config) const;

  /// Lets the calling thread run on every CPU that was allowed when the plan was made.
  void unpin_this_thread() const noexcept;

  /// Throws Error, with the range, if the config names a vector that the device lacks.
  [[nodiscard]] DevicePlacement place_device(const std::string& name, unsigned vectors) const;

  /// Runs `allocate` with the calling thread's new memory placed on a NUMA node where the system
  /// allows, and then restores the thread's policy.
  void with_memory_on(unsigned numa, const std::function<void()>& allocate) const;
  /// Whole pages, on that node where the system allows. Null if memory has run out. They may
  /// outlive the Placement.
  [[nodiscard]] std::shared_ptr<void> allocate_on(unsigned numa, std::size_t bytes) const noexcept;

 private:
  struct Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace cqrt::detail
