#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <utility>

namespace cqrt::detail {

/// Things to do, in the order added, each when some count has reached its position.
///
/// Thread: one at a time.
class Milestones {
 public:
  static constexpr std::uint64_t end = UINT64_MAX;

  void add(std::uint64_t position, std::function<void()> action) {
    milestones_.emplace_back(position, std::move(action));
  }
  [[nodiscard]] bool empty() const { return milestones_.empty(); }
  [[nodiscard]] std::uint64_t next() const { return empty() ? end : milestones_.front().first; }

  /// Runs the actions that are due at `count`, which is all of them at `end`.
  void pass(std::uint64_t count) {
    while (!empty() && next() <= count) {
      const std::function<void()> action = std::move(milestones_.front().second);
      milestones_.pop_front();
      action();
    }
  }

 private:
  std::list<std::pair<std::uint64_t, std::function<void()>>> milestones_;
};

}  // namespace cqrt::detail
