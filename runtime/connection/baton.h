#pragma once

#include <cqrt/operation.h>

#include <atomic>
#include <cstdint>

#include "runtime/base/counter.h"
#include "runtime/base/lists.h"

namespace cqrt::detail {

/// The right to post to one work queue. Nobody waits for it: a thread that finds it taken leaves
/// its operation, or word that there is room, for the holder to see to before it lets go.
///
/// Thread: any. Every change is a seq_cst exchange on one word, and pairs with the next change. So
/// a holder sees all that earlier holders wrote, and what others wrote before they left something.
class Baton {
 public:
  enum class Answer { taken, left_with_holder, shut };

  /// Takes the baton, or else leaves `posting` with its holder. If that is null, the holder only
  /// looks again for room.
  Answer take_or_leave(Posting* posting) {
    std::uintptr_t seen = word_.load(std::memory_order_relaxed);  // A guess, or shut for good.
    while ((seen & shut_bit) == 0) {
      if ((seen & held_bit) == 0) {
        if (word_.compare_exchange_weak(seen, held_bit)) return Answer::taken;
        continue;
      }
      std::uintptr_t wanted = seen | work_bit;
      if (posting != nullptr) {
        posting->next = newest_in(seen);
        wanted = reinterpret_cast<std::uintptr_t>(posting) | held_bit;
      }
      if (word_.compare_exchange_weak(seen, wanted)) return Answer::left_with_holder;
    }
    return Answer::shut;
  }

  /// Shows the caller's writes to later holders. Returns whether anyone may have needed them
  /// before: the present holder, or the last if it left operations waiting.
  bool publish() { return word_.fetch_add(0) != 0; }

  /// Lets go, unless something was left meanwhile. Those operations join `waiting`, and are
  /// counted in `added`.
  bool try_release(Fifo<Posting>& waiting, Counter& added) {
    std::uintptr_t seen = held_bit;
    if (word_.compare_exchange_strong(seen, waiting.empty() ? 0 : work_bit)) [[likely]] {
      return true;
    }
    seen = word_.fetch_and(held_bit | shut_bit);
    for (const Posting* each = newest_in(seen); each != nullptr; each = each->next) added.add();
    waiting.push_reversed(newest_in(seen));
    if ((seen & shut_bit) == 0) return false;
    word_.store(shut_bit);
    word_.notify_all();
    return true;
  }

  /// Takes the baton for good, when its holder has let go.
  void shut() {
    for (std::uintptr_t seen = word_.fetch_or(shut_bit) | shut_bit; (seen & held_bit) != 0;
         seen = word_.load()) {
      word_.wait(seen);
    }
  }

 private:
  static constexpr std::uintptr_t held_bit = 1;
  static constexpr std::uintptr_t work_bit = 2;  // Held: look again. Free: some wait for room.
  static constexpr std::uintptr_t shut_bit = 4;
  static constexpr std::uintptr_t bits = held_bit | work_bit | shut_bit;
  static_assert(alignof(Posting) > bits);

  static Posting* newest_in(std::uintptr_t word) {
    return reinterpret_cast<Posting*>(word & ~bits);
  }

  std::atomic<std::uintptr_t> word_ = 0;  // The bits, and the operations left with the holder.
};

}  // namespace cqrt::detail
