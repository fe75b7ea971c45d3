#pragma once

#include <chrono>
#include <ctime>
#include <string>

namespace cqrt::detail {

using Clock = std::chrono::steady_clock;  // CLOCK_MONOTONIC, as futexes and timerfds use.
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

/// `start + delay`, where a huge delay means never and a negative one means at once.
inline Time deadline_after(Time start, Duration delay) {
  if (delay <= Duration::zero()) return start;
  return delay >= Time::max() - start ? Time::max() : start + delay;
}

inline timespec to_timespec(Time time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {.tv_sec = seconds.time_since_epoch().count(), .tv_nsec = (time - seconds).count()};
}

inline double share_of(Duration part, Duration whole) {
  return static_cast<double>(part.count()) / static_cast<double>(whole.count());
}

/// "12 ms", for messages.
inline std::string in_milliseconds(Duration time) {
  return std::to_string(time / std::chrono::milliseconds(1)) + " ms";
}

/// Tells the CPU that this is a spin loop, which frees resources for its SMT sibling.
inline void cpu_relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace cqrt::detail
