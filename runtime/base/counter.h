#pragma once

#include <atomic>
#include <cstdint>

namespace cqrt::detail {

/// A statistic that one thread at a time writes and any thread reads. It orders nothing, so every
/// access is relaxed, and an update costs no more than that of a plain integer.
class Counter {
 public:
  void add(std::uint64_t amount = 1) { set(get() + amount); }
  void set(std::uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

/// Counts the times that something has begun, and says whether it is going on, in one Counter.
class Spells {
 public:
  void set(bool on) {
    if (on != now()) changes_.add();
  }
  [[nodiscard]] bool now() const { return changes_.get() % 2 != 0; }
  [[nodiscard]] std::uint64_t count() const { return (changes_.get() + 1) / 2; }

 private:
  Counter changes_;
};

}  // namespace cqrt::detail
