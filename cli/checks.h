#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "cli/plan_report.h"
#include "runtime/device/provider.h"

namespace cqrt::cli {

enum class Status {
  ok,
  skipped,  ///< The machine does not say.
  warning,  ///< It works, but may be slow or run out.
  failed,   ///< RDMA will not work.
};

struct Finding {
  std::string check;
  Status status;
  std::string detail;
  std::string cure{};      ///< For every warning and failure.
  std::string device{};    ///< Only from the provider check,
  std::string provider{};  ///< with the name of that device's row of traits.
};

/// What the checks look at, besides the plan.
struct System {
  static constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

  std::string root{};  ///< Put before every path, so that tests can supply the files.
  std::uint64_t locked_bytes = unlimited;
  std::uint64_t open_files = unlimited;
  /// Why the device cannot be opened; empty if it can.
  std::function<std::string(const std::string& device)> open_fault{};
  /// The row of traits in use; null if the device cannot be opened.
  std::function<const detail::Provider*(const std::string& device)> provider{};
};

/// Changes nothing.
std::vector<Finding> run_checks(const PlanReport& report, const System& system);

std::string_view name_of(Status status);
bool has_failure(const std::vector<Finding>& findings);

}  // namespace cqrt::cli
