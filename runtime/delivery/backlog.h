#pragma once

#include <atomic>
#include <cstdint>

namespace cqrt::detail {

/// How far a queue's consumer is behind, and the handshake that wakes the core when it catches up.
///
/// Thread: any. All is seq_cst: the core sets `wake_at_` and then reads the count, while a consumer
/// moves the count and then reads `wake_at_`, so one sees the other.
class Backlog {
 public:
  static constexpr std::uint64_t never = UINT64_MAX;

  /// Counts a batch as handled. Returns whether the core must be told.
  bool finish_batch() {
    return handled_.fetch_add(1) + 1 >= wake_at_.load() && wake_at_.exchange(never) != never;
  }
  /// The same for a batch of a lent queue. Nothing else counts meanwhile, and the core waits for no
  /// count. Release: pairs with `handled`.
  void finish_lent_batch() { handled_.store(handled() + 1, std::memory_order_release); }
  [[nodiscard]] std::uint64_t handled() const { return handled_.load(); }

  /// Asks to be told when `count` batches are handled. False if they already are.
  bool wake_at(std::uint64_t count) {
    wake_at_.store(count);
    return handled() < count;
  }

 private:
  std::atomic<std::uint64_t> handled_ = 0;
  std::atomic<std::uint64_t> wake_at_ = never;
};

/// How many of a queue's entries the host holds on to.
///
/// Thread: any. All is seq_cst: either the core sees a lease dropped, or its owner sees that the
/// core may have paused the queue.
class LeaseCount {
 public:
  explicit LeaseCount(unsigned limit) : limit_(limit) {}

  void add(unsigned entries) { held_.fetch_add(entries); }
  /// Returns whether the core must be told.
  bool remove(unsigned entries) {
    const unsigned before = held_.fetch_sub(entries);
    const unsigned limit = limit_.load();
    return before >= limit && before - entries < limit;
  }
  [[nodiscard]] bool full() const { return held_.load() >= limit_.load(); }
  /// Tell the core afterwards.
  void set_limit(unsigned entries) { limit_.store(entries); }

 private:
  std::atomic<unsigned> held_ = 0;
  std::atomic<unsigned> limit_;
};

}  // namespace cqrt::detail
