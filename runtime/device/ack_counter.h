#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "runtime/device/verbs.h"

namespace cqrt::detail {

/// Acknowledging a CQ event takes a mutex, too costly to pay on every wake-up. AckCounter tallies
/// one CQ's events so that one call of ibv_ack_cq_events settles many.
///
/// Thread: lock-free, so any thread may add or flush. Lifetime: flush before destroying the CQ,
/// which blocks for as long as the acks differ from the events.
class AckCounter {
 public:
  explicit AckCounter(unsigned flush_at) : flush_at_(flush_at) {}

  void set_flush_at(unsigned events) { flush_at_.store(events, std::memory_order_relaxed); }

  /// Counts one event, and flushes when `flush_at` are waiting. Returns whether it made a call.
  bool add(ibv_cq* cq) {
    const unsigned pending = pending_.fetch_add(1, std::memory_order_relaxed) + 1;
    return pending >= flush_at_.load(std::memory_order_relaxed) && flush(cq);
  }

  /// Returns whether there was anything to acknowledge.
  bool flush(ibv_cq* cq) {
    const unsigned count = pending_.exchange(0, std::memory_order_relaxed);
    if (count != 0) Verbs::of(cq->context).ack_cq_events(cq, count);
    return count != 0;
  }

 private:
  // Relaxed: neither guards any data, and each event is taken out once.
  std::atomic<unsigned> flush_at_;
  std::atomic<unsigned> pending_ = 0;
};

}  // namespace cqrt::detail
