#pragma once

#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/soft/channel.h"
#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "runtime/soft/pending_flushes.h"
#include "runtime/soft/spin_lock.h"

namespace cqrt::soft {

/// A completion queue: a ring whose writers and readers have a lock and a cache line each, so
/// that neither a poll nor an arm ever waits for a poster.
///
/// Thread: any.
class Cq : public ibv_cq, public Object {
 public:
  /// In place of a QP's number, on an entry whose QP is gone. A real one has 24 bits.
  static constexpr std::uint32_t orphan = UINT32_MAX;

  /// It holds `rings` times `depth` entries.
  Cq(int depth, std::uint32_t rings);

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(cq); }

  /// Publishes `entries` in one step. Those that do not fit are lost. `urgent` says that one of
  /// them is solicited or has failed.
  void add(std::span<const ibv_wc> entries, bool urgent, Followup& followup);

  int poll(int wanted, ibv_wc* entries) {
    // Loading `added_` is sequentially consistent: see `armed_`.
    if (added_ == polled_.load(std::memory_order_relaxed) || wanted <= 0) return 0;
    return take(static_cast<std::uint32_t>(wanted), entries);
  }

  /// As poll(), with what the device's profile does about orphans and pending flushes.
  int poll_by_profile(int wanted, ibv_wc* entries);
  /// Does what the profile does to the entries of a QP that is destroyed.
  void disown(std::uint32_t qp_number);
  /// Raises an event, armed or not.
  void notify(Followup& followup);

  void arm(bool solicited_only);
  void ack(unsigned count);
  int resize(int depth);
  /// Sees out a poster that is still here, drops the unread events and allows no more.
  /// Returns how many completion events were read.
  std::uint32_t silence();
  void add_counts(testing::SoftCounts& total);

  AsyncTally async_tally;
  testing::SoftCqSettings settings;  ///< The device's mutex guards it.
  std::atomic<bool> destroy_refused = false;
  PendingFlushes pending_flushes;

 private:
  enum class Armed : std::uint8_t { no, solicited, all };
  using Ring = std::unique_ptr<ibv_wc[]>;  // NOLINT(*-c-arrays): a vector would touch every page.

  int take(std::uint32_t wanted, ibv_wc* entries);
  void copy_oldest(std::uint32_t count, ibv_wc* entries);
  void remove_entries(std::uint32_t qp_number);
  void fire(Followup& followup);
  void report_overrun();

  const std::uint32_t rings_;
  // Changed only under both locks.
  Ring ring_;
  std::uint32_t depth_;

  alignas(cache_line) SpinLock write_lock_;
  bool overran_ = false;
  std::uint32_t write_index_ = 0;
  std::uint64_t written_ = 0;       ///< `added_`, without a visit to the line that readers watch.
  std::uint64_t known_polled_ = 0;  ///< Refreshed only when the ring looks full.

  alignas(cache_line) std::atomic<std::uint64_t> added_ = 0;
  /// A writer stores `added_` and then loads this; a reader stores this and then loads `added_`.
  /// All four are sequentially consistent, so the writer fires or the reader finds the entry.
  std::atomic<Armed> armed_ = Armed::no;
  Channel::Link link_;

  alignas(cache_line) SpinLock read_lock_;
  std::uint32_t read_index_ = 0;
  std::atomic<std::uint64_t> polled_ = 0;
  std::atomic<std::uint64_t> arms_ = 0;
  std::atomic<std::uint64_t> ack_calls_ = 0;
  // What makes `polled_` differ from the entries that polls have returned.
  std::atomic<std::uint64_t> discarded_ = 0;
  std::atomic<std::uint64_t> made_up_ = 0;
};

}  // namespace cqrt::soft
