#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/base/ticks.h"

namespace cqrt::detail {

struct CallTimes {
  Ticks waited = 0;
  Ticks ran = 0;
};

/// What a thread has done since its last callback returned.
enum class Since : std::uint8_t {
  anything,
  /// Only the poll that brought this batch, unless the timer was told otherwise. The last call's
  /// end then serves as this one's start, which halves what a saturated queue pays.
  poll_only,
};

/// Times every callback of one thread while `slow_limit` is on. Calls go by their number in the
/// thread's Activity, so that nothing is carried over calls that were not timed.
///
/// Thread: `set_limit` from any; the rest from the owner. Relaxed: the limit guards no data.
class CallTimer {
 public:
  void set_limit(Ticks limit) { limit_.store(limit, std::memory_order_relaxed); }
  [[nodiscard]] Ticks limit() const { return limit_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool on() const { return limit() != 0; }

  /// The queue that makes the call after `calls` has been in line since `ready_at`, if that is not
  /// zero.
  void begin_turn(std::uint64_t calls, Ticks ready_at) { last_ = {calls, ready_at, 0}; }
  /// The thread turns to something else, or has nothing to do.
  void forget() { last_ = {}; }

  /// Returns the call's start, and stores its wait.
  Ticks start(std::uint64_t calls, Since since, CallTimes& times) const {
    if (last_.calls != calls) return read_ticks();
    if (since == Since::poll_only && last_.ended != 0) return last_.ended;
    const Ticks now = read_ticks();
    if (last_.ready_at != 0 && last_.ready_at < now) times.waited = now - last_.ready_at;
    return now;
  }
  /// Stores how long the call ran, and returns whether it was slow.
  bool stop(std::uint64_t calls, Ticks started, CallTimes& times) {
    const Ticks now = read_ticks();
    times.ran = now - started;
    const Ticks most = limit();
    const bool slow = times.waited + times.ran > most && most != 0;
    last_ = {calls, 0, slow ? 0 : now};  // A report takes time too.
    return slow;
  }

 private:
  struct Last {
    std::uint64_t calls = 0;  // The other two hold while the thread has made this many.
    Ticks ready_at = 0;
    Ticks ended = 0;
  };

  std::atomic<Ticks> limit_ = 0;
  Last last_;
};

}  // namespace cqrt::detail
