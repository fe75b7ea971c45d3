#pragma once

#include <chrono>

namespace cqrt::soak {

/// Keeps the thread busy, as a handler with work to do would.
inline void compute_for(std::chrono::microseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) {
  }
}

}  // namespace cqrt::soak
