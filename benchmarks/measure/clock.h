#pragma once

#include <chrono>

namespace cqrt::bench {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;
using Time = Clock::time_point;

inline double in_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline double in_milliseconds(Duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

inline double in_microseconds(Duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

/// Burns the CPU until `end`, and returns the time at which it stopped.
inline Time spin_until(Time end) {
  Time now = Clock::now();
  while (now < end) now = Clock::now();
  return now;
}

}  // namespace cqrt::bench
