#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "runtime/base/clock.h"
#include "runtime/base/futex.h"
#include "runtime/base/thread.h"

namespace cqrt::detail {

/// Keeps a host's core to one caller at a time, though callers may change threads.
///
/// Thread: any.
class DriverSeat {
 public:
  bool try_enter() {
    std::uint32_t turn = turn_.load(std::memory_order_relaxed);  // A guess; the exchange checks.
    // seq_cst: pairs with the release in leave, and with the load in wait_out_turn.
    if (turn % 2 != 0 || !turn_.compare_exchange_strong(turn, turn + 1)) return false;
    last_driver_.store(this_thread_serial(), std::memory_order_relaxed);  // See drove_last.
    return true;
  }

  void leave() {
    // Release: pairs with the next try_enter, which takes over the core's state.
    turn_.store(turn_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  /// Returns once the turn now under way, if any, has ended. Later turns see the caller's seq_cst
  /// stores. It naps, so that `leave` need make no system call.
  void wait_out_turn() const {
    const std::uint32_t turn = turn_.load();
    while (turn % 2 != 0 && turn_.load() == turn) {
      futex_wait(turn_, turn, Clock::now() + std::chrono::microseconds(100));
    }
  }

  /// seq_cst, as in wait_out_turn.
  [[nodiscard]] bool empty() const { return turn_.load() % 2 == 0; }

  /// Whether the calling thread made the last call. Relaxed: a thread always sees its own store.
  [[nodiscard]] bool drove_last() const {
    return last_driver_.load(std::memory_order_relaxed) == this_thread_serial();
  }

 private:
  Futex turn_ = 0;  // Odd during a turn.
  std::atomic<std::uint64_t> last_driver_ = 0;
};

}  // namespace cqrt::detail
