#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/soak/fault.h"
#include "cli/soak/whereabouts.h"

namespace cqrt::soak {

/// What a run counts. From `lost` on, each is a broken guarantee.
enum class Count : std::uint8_t {
  completions,
  queues_closed,
  faults,
  retired,  ///< QPs that were declared safe to release.
  episodes,
  episodes_with_two_faults,
  episodes_with_three_faults,
  released,  ///< QPs that `release` ended.
  endpoints_closed,
  loans,
  moves,
  callbacks_away,
  parallel_calls,
  // From here to `lost`, the work of servers.
  server_episodes,
  shared_queues,
  shared_queue_loans,
  shared_queue_moves,
  shared_endpoints,
  opens_failed,
  posts_in_callbacks,
  posts_elsewhere,
  posts_chained,
  waits_for_room,
  posts_refused,
  posts_refused_by_device,
  bad_keys,
  shared_messages,
  own_messages,
  receive_operations,
  messages_held,
  messages_dropped_late,
  srq_shortages,
  srq_roll_calls,
  deadlines_met,
  deadlines_missed,
  timers_fired,
  timers_cancelled,
  shutdowns,
  lost,
  duplicated,
  reordered,
  leaked_fds,
  overlapped,
  after_close,
  unsafe_releases,
  uncontained,
  hangs,
  overdue_retires,
  harmful_calls,
  misplaced,
  wrong_statuses,
  touched_buffers,
  misdelivered,
  leaked_buffers,
  other_violations,
};

inline constexpr auto count_names = std::to_array<std::string_view>({
    "completions",
    "queues_closed",
    "faults",
    "retired",
    "episodes",
    "episodes_with_two_faults",
    "episodes_with_three_faults",
    "released",
    "endpoints_closed",
    "loans",
    "moves",
    "callbacks_away",
    "parallel_calls",
    "server_episodes",
    "shared_queues",
    "shared_queue_loans",
    "shared_queue_moves",
    "shared_endpoints",
    "opens_failed",
    "posts_in_callbacks",
    "posts_elsewhere",
    "posts_chained",
    "waits_for_room",
    "posts_refused",
    "posts_refused_by_device",
    "bad_keys",
    "shared_messages",
    "own_messages",
    "receive_operations",
    "messages_held",
    "messages_dropped_late",
    "srq_shortages",
    "srq_roll_calls",
    "deadlines_met",
    "deadlines_missed",
    "timers_fired",
    "timers_cancelled",
    "shutdowns",
    "lost",
    "duplicated",
    "reordered",
    "leaked_fds",
    "overlapped",
    "after_close",
    "unsafe_releases",
    "uncontained",
    "hangs",
    "overdue_retires",
    "harmful_calls",
    "misplaced",
    "wrong_statuses",
    "touched_buffers",
    "misdelivered",
    "leaked_buffers",
    "other_violations",
});
static_assert(count_names.size() == static_cast<std::size_t>(Count::other_violations) + 1);

/// A number for each Recall and Absence.
template <typename Number>
using ByRecall = std::array<std::array<Number, absence_names.size()>, recall_names.size()>;

struct Report {
  std::array<std::uint64_t, count_names.size()> counts{};
  std::array<std::uint64_t, fault_names.size()> episodes_by_fault{};
  ByRecall<std::uint64_t> recalls{};
  std::vector<std::string> messages{};  ///< Of the first violations.
  double seconds = 0;
  std::optional<double> seconds_to_first_violation{};
  /// Both are taken under load, and are zero if the run ended too soon.
  std::uint64_t resident_kib_after_warm_up = 0;
  std::uint64_t resident_kib_at_end = 0;

  std::uint64_t operator[](Count count) const { return counts.at(static_cast<std::size_t>(count)); }
  [[nodiscard]] bool passed() const;
};

/// A Report in the making.
///
/// Thread: any. The counts are relaxed, since they guard no data.
class Tally {
 public:
  using Listener = std::function<void(const std::string& message)>;

  /// `listener` gets each message that the report will have, as it comes, one at a time.
  explicit Tally(Listener listener = {}) : listener_(std::move(listener)) {}

  void add(Count count, std::uint64_t amount = 1) {
    counts_.at(static_cast<std::size_t>(count)).fetch_add(amount, std::memory_order_relaxed);
  }
  /// `faults` has a bit for each Fault that the episode met.
  void add_episode(unsigned faults);
  /// `met` is where its queues were just before it.
  void add_recall(Recall recall, Whereabouts met);
  void violation(Count count, const std::string& message, std::uint64_t amount = 1);
  [[nodiscard]] Report report() const;

 private:
  [[nodiscard]] double seconds() const;

  const Listener listener_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::array<std::atomic<std::uint64_t>, count_names.size()> counts_{};
  std::array<std::atomic<std::uint64_t>, fault_names.size()> episodes_by_fault_{};
  ByRecall<std::atomic<std::uint64_t>> recalls_{};
  mutable std::mutex mutex_;  // Guards the rest.
  std::optional<double> seconds_to_first_violation_;
  std::vector<std::string> messages_;
};

}  // namespace cqrt::soak
