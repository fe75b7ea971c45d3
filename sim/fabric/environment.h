#pragma once

// What `cqrt sim` tells the drop-in libraries of its command and that command's children.

#include <random>
#include <string>

namespace cqrt::sim {

/// Processes of one user that have the same value are on one fabric.
inline constexpr const char* fabric_variable = "CQRT_SIM_FABRIC";
inline constexpr const char* like_variable = "CQRT_SIM_LIKE";
inline constexpr const char* delay_variable = "CQRT_SIM_DELAY_NS";

inline std::string new_fabric_name() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<unsigned long long>()(source));
}

}  // namespace cqrt::sim
