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

/// What a run counts. From `lost` on, each is a broken guarantee. Their names are fields of the
/// report, which is a promised format.
enum class Count : std::uint8_t {
  completions,               ///< Entries and operations that were checked.
  queues_closed,             ///< Calls of a queue's `on_closed`.
  faults,                    ///< That were injected.
  retired,                   ///< QPs that were declared safe to release.
  episodes,                  ///< Each makes some queues and QPs, uses them and tears them down.
  episodes_with_two_faults,  ///< This and the next met exactly that many kinds.
  episodes_with_three_faults,
  released,          ///< QPs that `release` ended.
  endpoints_closed,  ///< Calls of an endpoint's `on_closed`.
  loans,  ///< This and the next are sums of QueueStats. Queues that move together count once.
  moves,
  callbacks_away,  ///< That ran for another core than their queue's own.
  parallel_calls,  ///< Of cqrt::parallel, in a handler.
  reconfigurations,
  slow_calls,
  // From here to `lost`, the work of servers.
  server_episodes,  ///< `episodes` includes them.
  shared_queues,    ///< That got an endpoint. The next two are their `loans` and `moves`.
  shared_queue_loans,
  shared_queue_moves,
  shared_endpoints,         ///< That opened and closed.
  opens_failed,             ///< Failed attempts to open or connect one.
  posts_in_callbacks,       ///< Sends, reads and writes accepted from the endpoint's own callbacks.
  posts_elsewhere,          ///< Those from its partner's, or from other threads.
  posts_chained,            ///< Requests that needed no ibv_post_send of their own.
  waits_for_room,           ///< Times that a send queue was full.
  posts_refused,            ///< That returned an error.
  posts_refused_by_device,  ///< That completed with IBV_WC_GENERAL_ERR.
  bad_keys,                 ///< Requests that failed because they were given a wrong key.
  shared_messages,          ///< That came to `on_message` from an SRQ.
  own_messages,             ///< That came to it from the endpoint's own receives.
  receive_operations,       ///< Messages that came to an Operation.
  messages_held,            ///< Beyond their callback.
  messages_dropped_late,    ///< Those of them that were dropped after their endpoint had closed.
  srq_shortages,            ///< Times that an SRQ ran low.
  srq_roll_calls,           ///< SRQs whose buffers were all counted at the end.
  deadlines_met,            ///< Operations that beat a deadline of at most 4 ms.
  deadlines_missed,         ///< Operations that timed out.
  timers_fired,
  timers_cancelled,  ///< Calls of `cancel` that stopped a Timer.
  shutdowns,
  /// Entries that were promised and never came, or were outstanding when their episode had got none
  /// for 30 s.
  lost,
  /// Entries that came twice.
  duplicated,
  /// Entries that came after a later one. Parallel queues and those with several waiters are
  /// exempt.
  reordered,
  /// Fds that are open after the run, and were not before it.
  leaked_fds,
  /// Callbacks that ran beside another of their queue, or of a queue created `with` it.
  overlapped,
  /// Callbacks after `on_closed`, and destructors that returned before it.
  after_close,
  /// Entries that were handled after their QP was declared safe, and fences that finished before
  /// earlier entries were handled. What a closing wait object keeps does not count.
  unsafe_releases,
  /// Faults that were not reported within 30 s, were reported twice or went to the wrong queue, and
  /// failures that no fault explains. Also endpoints that closed while healthy, or stayed open
  /// after a fault.
  uncontained,
  /// Threads that made no progress for 60 s. The run then ends.
  hangs,
  /// QPs on a hung adapter that were still retiring long after their limit.
  overdue_retires,
  /// Calls that would have damaged the process on the imitated provider.
  harmful_calls,
  /// Callbacks that ran for a core of another group, or away from home although their queue or an
  /// open partner is not movable.
  misplaced,
  /// A server's operations that succeeded without their effect, failed although they had it, timed
  /// out early, or failed with the wrong status.
  wrong_statuses,
  /// Buffers that changed after their operation had completed, or while a Message held them.
  touched_buffers,
  /// Messages that came to the wrong endpoint, or with the wrong bytes.
  misdelivered,
  /// Buffers that an SRQ never got back, wrong counts of held messages, and SRQs or memory regions
  /// that outlived their server.
  leaked_buffers,
  /// Markers that reached a handler, leased entries that changed, wrong ack counts, CQs left open,
  /// tasks of cqrt::parallel that were skipped or ran on a foreign thread, and calls that were
  /// wrongly refused.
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
    "reconfigurations",
    "slow_calls",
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

/// `cqrt soak` prints this with `device`, `seed`, `like` if that was given, and `passed`. Its JSON
/// has the messages under `violations`.
struct Report {
  std::array<std::uint64_t, count_names.size()> counts{};
  /// `with_hung_adapter` and the like: the episodes into which that Fault was really injected.
  std::array<std::uint64_t, fault_names.size()> episodes_by_fault{};
  /// `fences_on_pool_loan` and the like: the calls or faults that met a queue with that Absence.
  /// Its stats are read just before, so the loan may have ended meanwhile. Failed armings, shrunk
  /// CQs, late events and the faults of endpoints are not counted.
  ByRecall<std::uint64_t> recalls{};
  std::vector<std::string> messages{};  ///< Of the first violations.
  double seconds = 0;
  std::optional<double> seconds_to_first_violation{};
  /// Taken a tenth of the way through the run, and just before the last runtime stops. Both are
  /// taken under load, and are zero if the run ended too soon.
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
