#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace cqrt::soak {

/// What a run counts. From `lost` on, each is a broken guarantee.
enum class Count : std::uint8_t {
  completions,
  queues_closed,
  faults,
  retired,  ///< QPs that were declared safe to release.
  episodes,
  lost,
  duplicated,
  reordered,
  leaked_fds,
  overlapped,
  after_close,
  unsafe_releases,
  uncontained,
  hangs,
  other_violations,
};

inline constexpr auto count_names = std::to_array<std::string_view>(
    {"completions", "queues_closed", "faults", "retired", "episodes", "lost", "duplicated",
     "reordered", "leaked_fds", "overlapped", "after_close", "unsafe_releases", "uncontained",
     "hangs", "other_violations"});
static_assert(count_names.size() == static_cast<std::size_t>(Count::other_violations) + 1);

struct Report {
  std::array<std::uint64_t, count_names.size()> counts{};
  std::vector<std::string> messages{};  ///< Of the first violations.
  double seconds = 0;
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
  void add(Count count, std::uint64_t amount = 1) {
    counts_.at(static_cast<std::size_t>(count)).fetch_add(amount, std::memory_order_relaxed);
  }
  void violation(Count count, const std::string& message, std::uint64_t amount = 1);
  [[nodiscard]] Report report() const;

 private:
  std::array<std::atomic<std::uint64_t>, count_names.size()> counts_{};
  mutable std::mutex mutex_;
  std::vector<std::string> messages_;
};

}  // namespace cqrt::soak
