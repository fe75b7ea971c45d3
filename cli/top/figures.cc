#include "cli/top/figures.h"

#include <fmt/format.h>

#include <initializer_list>

namespace cqrt::top {
namespace {

/// Each unit is a thousand of the one before.
std::string scaled(double value, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  int decimals = 0;
  if (unit != units.begin() && value < 99.95) decimals = value < 9.995 ? 2 : 1;
  return fmt::format("{:.{}f}{}", value, decimals, *unit);
}

}  // namespace

std::string short_count(double count) {
  if (count > 0 && count < 0.95) return fmt::format("{:.1f}", count);
  return scaled(count, {"", "k", "M", "G", "T", "P", "E"});
}

std::string short_time(std::chrono::nanoseconds time) {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(time).count();
  const auto minutes = seconds / 60;
  const auto hours = minutes / 60;
  if (hours >= 24) return fmt::format("{}d{:02}h", hours / 24, hours % 24);
  if (hours > 0) return fmt::format("{}h{:02}m", hours, minutes % 60);
  if (minutes > 0) return fmt::format("{}m{:02}s", minutes, seconds % 60);
  return scaled(static_cast<double>(time.count()), {"ns", "us", "ms", "s"});
}

std::string percent(double share) { return fmt::format("{:.0f}%", share * 100); }

}  // namespace cqrt::top
