#pragma once

#include <cqrt/stats.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace cqrt::soak {

/// What calls a lent queue home.
enum class Recall : std::uint8_t { fence, retirement, release, close, destruction, fault };

inline constexpr auto recall_names = std::to_array<std::string_view>(
    {"fences", "retirements", "releases", "closes", "destructions", "faults"});
static_assert(recall_names.size() == static_cast<std::size_t>(Recall::fault) + 1);

/// How a queue can be out of its own core's hands. One that is away may be on a loan as well.
enum class Absence : std::uint8_t { pool_loan, waiter_loan, away };

inline constexpr auto absence_names =
    std::to_array<std::string_view>({"on_pool_loan", "on_waiter_loan", "while_away"});
static_assert(absence_names.size() == static_cast<std::size_t>(Absence::away) + 1);

/// The report's name for the recalls of one kind that met one absence.
inline std::string recall_field(std::size_t recall, std::size_t absence) {
  return std::string(recall_names.at(recall)) + '_' + std::string(absence_names.at(absence));
}

/// The absences of one queue or several, at one moment.
///
/// Thread: a plain value.
class Whereabouts {
 public:
  Whereabouts() = default;
  explicit Whereabouts(const QueueStats& stats)
      : bits_((stats.holder == Holder::pool ? bit(Absence::pool_loan) : 0) |
              (stats.holder == Holder::waiter ? bit(Absence::waiter_loan) : 0) |
              (stats.holder_core != stats.core ? bit(Absence::away) : 0)) {}

  [[nodiscard]] bool has(Absence absence) const { return (bits_ & bit(absence)) != 0; }
  friend Whereabouts operator|(Whereabouts one, Whereabouts other) {
    one.bits_ |= other.bits_;
    return one;
  }

 private:
  static unsigned bit(Absence absence) { return 1U << static_cast<unsigned>(absence); }

  unsigned bits_ = 0;
};

}  // namespace cqrt::soak
