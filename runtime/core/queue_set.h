#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "runtime/config/tuning.h"
#include "runtime/core/bells.h"
#include "runtime/core/channel.h"
#include "runtime/core/core_clock.h"
#include "runtime/core/loans.h"
#include "runtime/pool/pool.h"
#include "runtime/queue/close.h"
#include "runtime/retire/retirements.h"

namespace cqrt::detail {

class PolledQueue;

/// The parts of the runtime that a core works with.
struct CoreLinks {
  std::shared_ptr<Services> services;
  std::shared_ptr<Retirements> retirements;
  Closer& closer;  ///< Outlives every open queue, as does the pool.
  Pool* pool;      ///< Null without workers.
  BufferStore::Allocate allocate;
};

/// What a core's loop and its queues share.
///
/// Thread: the core's. Any may read the counters, and each of the other parts names its own rules.
struct QueueSet {
  Reactor& reactor;
  Activity& activity;
  const Tuning& tuning;
  const CoreLinks& links;
  BufferStore buffers{links.allocate, reactor, links.services->housekeeping.mailbox()};
  BatchHistograms histograms{};
  CoreClock clock;
  Fifo<PolledQueue> hot{};  ///< Polled every turn, round robin. A cold queue is on no list.
  Counter hot_count{};
  unsigned cold_count = 0;
  Counter completions{};
  std::unordered_map<ibv_comp_channel*, Channel> channels{};
  std::unordered_map<const PolledQueue*, Timers::Id> retries{};  ///< Of the failing queues.
  Loans loans{links.allocate, reactor, links.services->housekeeping.mailbox()};
  Bells bells{};
  /// What the waiters of direct queues have polled. Relaxed: it orders nothing.
  alignas(cache_line) std::atomic<std::uint64_t> direct_completions = 0;
};

}  // namespace cqrt::detail
