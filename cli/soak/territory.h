#pragma once

#include <cqrt/core.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <span>

namespace cqrt::soak {

/// The reference for "on which core", for a queue and those created `with` it.
///
/// Thread: any. Relaxed, like OverlapDetector.
class Territory {
 public:
  /// `cores` must outlive it.
  Territory(std::span<const Core> cores, unsigned home) : cores_(cores), home_(home) {}

  [[nodiscard]] unsigned home() const { return home_; }

  /// A queue that is not movable keeps them all at home until its last callback. One that joins
  /// counts from its first, since its creation does not wait for a turn that is under way
  /// elsewhere.
  void pin() { pins_.fetch_add(1, std::memory_order_relaxed); }
  void unpin() { pins_.fetch_sub(1, std::memory_order_relaxed); }

  /// Returns what is wrong with a callback that runs for `core` now, or null.
  [[nodiscard]] const char* trespass(std::optional<unsigned> core, bool movable) const {
    if (core == home_) return nullptr;
    if (!core || *core >= cores_.size()) return "a callback ran for no core";
    if (!movable) return "it is not movable, and a callback ran for another core";
    if (pins_.load(std::memory_order_relaxed) != 0) {
      return "a partner is not movable, and a callback ran for another core";
    }
    return may_borrow(cores_[*core]) ? nullptr : "a callback ran for a core that may not borrow it";
  }

  /// Whether there is a core that a movable queue could go to.
  [[nodiscard]] bool has_borrower(bool pooled) const {
    return std::ranges::any_of(cores_, [&](const Core& core) {
      return core.index() != home_ && may_borrow(core) && (!pooled || !core.workers().empty());
    });
  }

 private:
  [[nodiscard]] bool may_borrow(const Core& core) const {
    const Core& home = cores_[home_];
    return !home.host_driven() && !core.host_driven() && core.group() == home.group();
  }

  const std::span<const Core> cores_;
  const unsigned home_;
  std::atomic<unsigned> pins_ = 0;
};

}  // namespace cqrt::soak
