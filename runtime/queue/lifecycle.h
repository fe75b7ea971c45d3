#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/base/clock.h"
#include "runtime/base/futex.h"

namespace cqrt::detail {

/// The steps of a queue's close, in order. Each is named for what it waits for, and close.cc
/// takes them.
enum class CloseStep : std::uint32_t {
  holds,       ///< For close(), and then for pending retire, fence, post and resize calls.
  last_polls,  ///< For what is in the CQ to be polled.
  handlers,    ///< For the last handler to return.
  destroy,     ///< For ibv_destroy_cq.
  on_closed,   ///< For that callback to return.
  done,
};

/// Keeps a closing queue working until a call that it has accepted is done.
enum class Hold : std::uint64_t { call = 1, retire = 1ULL << 32U };

/// Decides the race between close() and the calls that need the queue.
///
/// Thread: any. All is seq_cst: a load pairs with the change that it sees, and so the core or
/// a retirement also sees what the closer or the holder wrote before.
class Lifecycle {
 public:
  /// Returns whether this was the first request.
  bool request_close() {
    Time never{};
    close_began_.compare_exchange_strong(never, Clock::now());
    return (state_.fetch_or(closing_bit) & closing_bit) == 0;
  }

  /// A closing queue takes no new retirement, so it runs out of holds. It takes other calls while a
  /// retirement is pending, since `fence` is the way on from one that fails.
  bool try_hold(Hold hold) {
    std::uint64_t state = state_.load();
    do {
      if ((state & closing_bit) != 0 && !(hold == Hold::call && is_retiring(state))) return false;
    } while (!state_.compare_exchange_weak(state, state + static_cast<std::uint64_t>(hold)));
    return true;
  }

  /// Returns whether the close can now go on.
  bool release(Hold hold) {
    const auto amount = static_cast<std::uint64_t>(hold);
    return state_.fetch_sub(amount) - amount == closing_bit;
  }

  [[nodiscard]] bool closing() const { return (state_.load() & closing_bit) != 0; }
  [[nodiscard]] bool held() const { return (state_.load() & ~closing_bit) != 0; }
  [[nodiscard]] bool retiring() const { return is_retiring(state_.load()); }
  /// The Queue that owned it has been destroyed.
  void orphan() { orphaned_.store(true); }
  [[nodiscard]] bool orphaned() const { return orphaned_.load(); }
  /// Closing and not held. Once true, it stays true.
  [[nodiscard]] bool sealed() const { return state_.load() == closing_bit; }
  [[nodiscard]] Time close_began() const { return close_began_.load(); }

  [[nodiscard]] CloseStep step() const { return static_cast<CloseStep>(step_.load()); }

  void advance(CloseStep step) {
    step_.store(static_cast<std::uint32_t>(step));
    if (step == CloseStep::done) futex_wake(step_);
  }

  void wait_until_closed() const {
    for (CloseStep seen = step(); seen != CloseStep::done; seen = step()) {
      futex_wait(step_, static_cast<std::uint32_t>(seen));
    }
  }

 private:
  static constexpr std::uint64_t closing_bit = 1ULL << 63U;

  static bool is_retiring(std::uint64_t state) {
    return (state & ~closing_bit) >= static_cast<std::uint64_t>(Hold::retire);
  }

  std::atomic<std::uint64_t> state_ = 0;  // The closing bit, and a count of each kind of Hold.
  std::atomic<Time> close_began_{};
  Futex step_ = 0;
  std::atomic<bool> orphaned_ = false;
};

}  // namespace cqrt::detail
