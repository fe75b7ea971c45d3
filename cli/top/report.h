#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/top/client.h"

namespace cqrt::top {

/// Shares of the interval, which add up to 1.
struct TimeShares {
  double working = 0;
  double spinning = 0;
  double asleep = 1;
};

struct WorkerRow {
  const WorkerStats* stats = nullptr;
  unsigned pool = 0;
  unsigned index = 0;
  TimeShares time{};
  double on_cpu = 0;  ///< The share of the interval for which it had its CPU.

  /// It spends its time in callbacks that wait for something, such as a disk.
  [[nodiscard]] bool blocked() const { return time.working >= 0.5 && on_cpu < time.working / 4; }
  [[nodiscard]] bool saturated() const { return time.working >= 0.9 && !blocked(); }
};

struct CoreRow {
  const CoreStats* stats = nullptr;
  TimeShares time{};
  // Per second.
  double completion_rate = 0;
  double wakeup_rate = 0;
  // Queues that others poll for it now. They add to its completions, and not to its time.
  unsigned pool_queues = 0;
  unsigned waiter_queues = 0;
  std::vector<WorkerRow> workers{};
};

struct EndpointRow {
  const ListedEndpoint* endpoint = nullptr;
  /// It had sends outstanding throughout the interval, and none of them completed.
  bool no_progress = false;
};

struct QueueRow {
  const QueueStats* stats = nullptr;
  std::uint64_t errors = 0;
  double completion_rate = 0;
  /// It had batches to handle, and none was finished in the interval. The average learns of a delay
  /// only when it is over.
  bool waiting = false;
  std::vector<EndpointRow> endpoints{};

  /// An idle queue's moving averages are those of some earlier time.
  [[nodiscard]] bool active() const {
    return completion_rate > 0 || stats->ring_fill != 0 || stats->stalled;
  }
};

/// "core", "pool" or "waiter"; "other" for one that only a later daemon knows.
std::string_view holder_name(Holder holder);

/// "#ID" for a queue that has none.
std::string name_or_id(const std::string& name, std::uint64_t id);

/// What happened between two snapshots.
struct Report {
  std::shared_ptr<const Snapshot> snapshot;  ///< The later one, which the rows point into.
  Duration interval{};
  std::vector<CoreRow> cores{};
  std::vector<QueueRow> queues{};
};

/// The daemon hands one snapshot to all who ask within a short time, so the second may be no newer.
bool same_moment(const Snapshot& first, const Snapshot& second);

/// If `before` is null or of another runtime, the interval begins at the start of this one.
Report compare(const Snapshot* before, Snapshot after);

enum class Order { rate, delay, handler, backlog, pauses, errors, core, name, moves };

/// In the order of Order. The first letter of each is its key in the live view.
constexpr std::array<std::string_view, 9> order_names = {
    "rate", "delay", "handler", "backlog", "pauses", "errors", "core", "name", "moves"};

/// The first `limit` queues in that order. Ties go to the busier queue, and then to the older.
std::vector<const QueueRow*> first_queues(const Report& report, Order order, std::size_t limit);

}  // namespace cqrt::top
