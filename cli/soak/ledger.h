#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "cli/soak/report.h"

namespace cqrt::soak {

/// The reference for "exactly once, in order", for one work queue. Requests are numbered from zero
/// as they are posted, and a device completes them in that order.
///
/// Thread: one at a time.
class Ledger {
 public:
  /// The last of every `signal_interval` requests must complete. The rest do so only by failing.
  Ledger(unsigned signal_interval, bool ordered)
      : signal_interval_(signal_interval), ordered_(ordered) {}

  [[nodiscard]] bool signalled(std::uint32_t number) const {
    return (number + 1) % signal_interval_ == 0;
  }
  [[nodiscard]] std::uint32_t posted() const { return static_cast<std::uint32_t>(seen_.size()); }
  /// One more than the highest number seen.
  [[nodiscard]] std::uint32_t reached() const { return reached_; }
  /// One more than the highest number that succeeded.
  [[nodiscard]] std::uint32_t succeeded() const { return succeeded_; }

  void post(std::uint32_t count) { seen_.resize(seen_.size() + count); }

  /// Returns what is wrong with the completion, if anything.
  std::optional<Count> complete(std::uint32_t number, bool success) {
    if (number >= posted() || (success && !signalled(number))) return Count::other_violations;
    if (seen_[number]) return Count::duplicated;
    seen_[number] = true;
    if (success) succeeded_ = std::max(succeeded_, number + 1);
    if (number < reached_) return ordered_ ? std::optional(Count::reordered) : std::nullopt;
    reached_ = number + 1;
    return std::nullopt;
  }

  /// How many of the first `count` requests had to complete, and have not.
  [[nodiscard]] std::uint32_t missing(std::uint32_t count) const {
    std::uint32_t found = 0;
    for (std::uint32_t number = signal_interval_ - 1; number < std::min(count, posted());
         number += signal_interval_) {
      if (!seen_[number]) ++found;
    }
    return found;
  }

 private:
  unsigned signal_interval_;
  bool ordered_;
  std::vector<bool> seen_;
  std::uint32_t reached_ = 0;
  std::uint32_t succeeded_ = 0;
};

}  // namespace cqrt::soak
