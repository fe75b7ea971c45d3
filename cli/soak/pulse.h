#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace cqrt::soak {

/// What a thread is doing and since when, so that another can tell that it has hung, and where.
///
/// Thread: any.
class Pulse {
 public:
  using Clock = std::chrono::steady_clock;

  /// `activity` is a literal, or null while the thread has nothing to answer for.
  void beat(const char* activity) {
    const std::lock_guard lock(mutex_);
    activity_ = activity;
    since_ = Clock::now();
  }

  void move_to(std::string place) {
    const std::lock_guard lock(mutex_);
    place_ = std::move(place);
  }

  [[nodiscard]] std::optional<std::string> hung(Clock::duration patience) const {
    const std::lock_guard lock(mutex_);
    if (activity_ == nullptr || Clock::now() - since_ < patience) return std::nullopt;
    return place_ + ": stuck " + activity_;
  }

 private:
  mutable std::mutex mutex_;
  std::string place_;
  const char* activity_ = nullptr;
  Clock::time_point since_{};
};

}  // namespace cqrt::soak
