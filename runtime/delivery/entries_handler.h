#pragma once

#include <cqrt/batch.h>
#include <cqrt/entries.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <utility>

#include "runtime/base/counter.h"

namespace cqrt::detail {

class Consumer;

/// All of a Cursor, of which a handler sees only the first part.
struct FullCursor : Cursor {
  /// Counts the failure of the entry that the CQ stands at, and returns whether it is a marker.
  /// Null for copies, which have been sifted before.
  bool (*is_cqrts_own)(FullCursor& cursor) = nullptr;
  Consumer* consumer = nullptr;
  unsigned room_at_throw = 0;  ///< Tells which entry the handler last threw at.

  /// See Entries::sift.
  bool sift(int result) noexcept;
};

/// A queue's `on_entries`, and how its CQ is read.
///
/// Thread: the calls are for whoever may run the handler. The members say who writes them.
class EntriesHandler {
 public:
  EntriesHandler(Consumer& consumer, std::function<void(Entries)> handler)
      : consumer_(consumer), handler_(std::move(handler)) {}

  /// Calls the handler until it has seen the entry that the cursor stands at.
  void call(FullCursor& cursor) noexcept;
  /// Calls it until it has seen all of them.
  void call_with_copies(Batch batch) noexcept;
  void drop() noexcept { handler_ = nullptr; }

  // Set before the queue is shared.
  unsigned range = 0;            ///< The most entries that are read in place at a time, or zero.
  bool single_threaded = false;  ///< Its extended poll takes no lock.
  std::uint64_t clock_khz = 0;   ///< Zero unless the CQ has timestamps.
  std::uint64_t clock_mask = 0;  ///< The bits of a timestamp.

  /// While this is not zero, only ibv_poll_cq, which takes the CQ's lock, may be used. seq_cst: a
  /// retirement raises it, and then waits until the core is between two turns.
  std::atomic<unsigned> lock_needed = 0;
  /// Of a poll that failed part-way, for the next to report. The token's holder has it.
  int late_error = 0;
  Counter cq_wait;  ///< A moving average, which the token's holder writes.

 private:
  /// Returns false if the handler threw.
  bool call_once(FullCursor& cursor) noexcept;
  void call_again(FullCursor& cursor) noexcept;

  Consumer& consumer_;
  std::function<void(Entries)> handler_;
};

}  // namespace cqrt::detail
