#pragma once

#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runtime/soft/channel.h"
#include "runtime/soft/cq_lock.h"
#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "runtime/soft/pending_flushes.h"
#include "runtime/soft/spin_lock.h"

namespace cqrt::soft {

inline constexpr std::uint64_t clock_khz = 1'000'000;
/// The device's clock, which is the machine's monotonic one.
std::uint64_t clock_ticks();

/// An ibv_cq_ex begins as an ibv_cq does, and libibverbs casts one to the other.
struct CqHandle : ibv_cq {
  ibv_cq_ex* as_extended() { return reinterpret_cast<ibv_cq_ex*>(this); }

  alignas(ibv_cq_ex) std::array<std::byte, sizeof(ibv_cq_ex) - sizeof(ibv_cq)> rest;
};

/// A completion queue: a ring whose writers and readers have a lock and a cache line each, so
/// that neither a poll nor an arm ever waits for a poster.
///
/// Thread: any.
class Cq : public CqHandle, public Object {
 public:
  /// In place of a QP's number, on an entry whose QP is gone. A real one has 24 bits.
  static constexpr std::uint32_t orphan = UINT32_MAX;

  /// It holds `rings` times `depth` entries.
  Cq(int depth, std::uint32_t rings);

  static Cq& of(ibv_cq* cq) { return *static_cast<Cq*>(cq); }
  static Cq& of(ibv_cq_ex* cq) { return of(ibv_cq_ex_to_cq(cq)); }

  /// Keeps an extended poll away from a call that changes the ring, and counts it as harmful if
  /// mlx5 would deadlock or race there. Take it before any other lock.
  class Exclusion {
   public:
    /// With a QP's number, the call changes the ring only if that has entries of the QP.
    explicit Exclusion(Cq& cq, std::optional<std::uint32_t> qp_number = {});
    /// EDEADLK if the calling thread itself has the poll open, or 0.
    [[nodiscard]] int error() const { return error_; }

   private:
    std::unique_lock<CqLock> held_;
    int error_ = 0;
  };

  /// Makes it an extended CQ, before it is handed out.
  void extend(const ibv_cq_init_attr_ex& attributes);
  /// mlx5 takes the CQ's lock to see whether a work queue is really full.
  void note_full_work_queue();

  /// Publishes `entries` in one step. Those that do not fit are lost. `urgent` says that one of
  /// them is solicited or has failed.
  void add(std::span<const ibv_wc> entries, bool urgent, Followup& followup);

  int poll(int wanted, ibv_wc* entries) {
    // Loading `added_` is sequentially consistent: see `armed_`.
    if (added_ == polled_.load(std::memory_order_relaxed) || wanted <= 0) return 0;
    return take(static_cast<std::uint32_t>(wanted), entries);
  }

  [[nodiscard]] bool extended() const { return extended_; }
  /// ibv_poll_cq on an extended CQ, which takes that CQ's lock.
  int poll_extended(int wanted, ibv_wc* entries);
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

  // These are in cq_extended.cc.
  void stamp(std::size_t count);
  int start_poll();
  bool begin_run();
  int show_current();
  int next_poll();
  void end_poll();
  int harm();
  bool holds_entry_of(std::uint32_t qp_number);

  const std::uint32_t rings_;
  bool extended_ = false;
  bool single_threaded_ = false;
  // Changed only under both locks, and an Exclusion.
  Ring ring_;
  std::vector<std::uint64_t> stamps_;  ///< Beside the ring. Empty without timestamps.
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
  /// Every reader of an extended CQ holds it. An open poll holds it alone, and uses the next four.
  CqLock lock_;
  std::atomic<bool> polling_ = false;
  const ibv_wc* current_ = nullptr;
  const ibv_wc* run_end_ = nullptr;
  std::uint64_t run_taken_ = 0;  ///< What `polled_` would be at the end of the run.
  std::atomic<std::uint64_t> polled_ = 0;
  std::atomic<std::uint64_t> arms_ = 0;
  std::atomic<std::uint64_t> ack_calls_ = 0;
  // What makes `polled_` differ from the entries that polls have returned.
  std::atomic<std::uint64_t> discarded_ = 0;
  std::atomic<std::uint64_t> made_up_ = 0;
};

}  // namespace cqrt::soft
