#include "runtime/config/duration.h"

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <utility>

#include "runtime/config/spelling.h"

namespace cqrt::detail {
namespace {

struct Unit {
  std::string_view name;
  std::int64_t nanoseconds;
};

// The first name of each size is the one that is printed.
constexpr auto units = std::to_array<Unit>({
    {"h", 3'600'000'000'000},
    {"min", 60'000'000'000},
    {"s", 1'000'000'000},
    {"ms", 1'000'000},
    {"us", 1'000},
    {"ns", 1},
    {"sec", 1'000'000'000},
    {"msec", 1'000'000},
    {"usec", 1'000},
    {"\u00b5s", 1'000},  // The micro sign,
    {"\u03bcs", 1'000},  // and the Greek letter that looks the same.
    {"nsec", 1},
});

ParsedDuration refuse(std::string fault) { return {.fault = std::move(fault)}; }

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

ParsedDuration scale(std::string_view whole, std::string_view fraction, std::int64_t unit) {
  std::int64_t total = 0;
  bool overflow = false;
  for (const char digit : whole) {
    overflow = overflow || __builtin_mul_overflow(total, 10, &total) ||
               __builtin_add_overflow(total, (digit - '0') * unit, &total);
  }
  for (const char digit : fraction.substr(0, fraction.find_last_not_of('0') + 1)) {
    if (unit % 10 != 0) return refuse("that is finer than a nanosecond; round it");
    unit /= 10;
    overflow = overflow || __builtin_add_overflow(total, (digit - '0') * unit, &total);
  }
  if (overflow) return refuse("that is far too long; write it like 200us or 1s");
  return {.value = std::chrono::nanoseconds(total)};
}

}  // namespace

ParsedDuration parse_duration(std::string_view text) {
  text = trim(text);
  const std::string_view number = text;
  const std::string_view whole = take_digits(text);
  std::string_view fraction;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    fraction = take_digits(text);
  }
  if (!whole.empty() || !fraction.empty()) {
    if (text.empty()) {
      return refuse(fmt::format("a duration needs a unit; write {0}us, {0}ms or {0}s",
                                number.size() > 12 ? "200" : number));
    }
    const std::string name = usual_spelling(text);
    for (const Unit& unit : units) {
      if (unit.name == name) return scale(whole, fraction, unit.nanoseconds);
    }
  }
  return refuse("that is not a duration; write it like 200us or 0.2ms, in ns, us, ms, s, min or h");
}

std::string format_duration(std::chrono::nanoseconds duration) {
  for (const Unit& unit : units) {
    if (duration.count() != 0 && duration.count() % unit.nanoseconds == 0) {
      return fmt::format("{}{}", duration.count() / unit.nanoseconds, unit.name);
    }
  }
  return "0s";
}

}  // namespace cqrt::detail
