#include "affinity/cpu_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <charconv>
#include <cstddef>
#include <utility>

namespace cqrt::affinity {
namespace {

constexpr std::string_view blanks = " \t\r\n";

ParsedCpuList refuse(std::string fault) { return {.fault = std::move(fault)}; }

ParsedCpuList malformed() {
  return refuse("that is not a CPU list; write it like 2, 2-3,8 or 0xC");
}

ParsedCpuList too_high() {
  return refuse(fmt::format("CPU numbers go from 0 to {}", max_cpus - 1));
}

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
}

bool take(std::string_view& text, char wanted) {
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  skip_blanks(text);
  return true;
}

/// A number too long for `value` reads as max_cpus.
bool take_number(std::string_view& text, unsigned& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument) return false;
  if (error == std::errc::result_out_of_range) value = max_cpus;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  skip_blanks(text);
  return true;
}

ParsedCpuList parse_mask(std::string_view digits) {
  ParsedCpuList list;
  for (std::size_t place = 0; place < digits.size(); ++place) {
    const char* digit = &digits[digits.size() - 1 - place];
    unsigned bits = 0;
    if (std::from_chars(digit, digit + 1, bits, 16).ec != std::errc{}) return malformed();
    if (bits != 0 && place >= max_cpus / 4) return too_high();
    for (unsigned bit = 0; bit < 4; ++bit) {
      if ((bits >> bit & 1U) != 0) list.cpus.push_back(static_cast<unsigned>(place) * 4 + bit);
    }
  }
  return list.cpus.empty() ? refuse("the mask holds no CPU; 0xC means CPUs 2 and 3") : list;
}

ParsedCpuList parse_ranges(std::string_view text) {
  ParsedCpuList list;
  std::bitset<max_cpus> seen;
  do {
    unsigned first = 0;
    if (!take_number(text, first)) return malformed();
    unsigned last = first;
    unsigned step = 1;
    if (take(text, '-')) {
      if (!take_number(text, last)) return malformed();
      if (take(text, ':') && (!take_number(text, step) || step == 0)) return malformed();
    }
    if (std::max({first, last, step}) >= max_cpus) return too_high();
    if (last < first) {
      return refuse(fmt::format("the range {0}-{1} is reversed; write {1}-{0}", first, last));
    }
    for (unsigned cpu = first; cpu <= last; cpu += step) {
      if (seen[cpu]) return refuse(fmt::format("CPU {} is used twice; name each CPU once", cpu));
      seen[cpu] = true;
      list.cpus.push_back(cpu);
    }
    take(text, ',');
  } while (!text.empty());
  return list;
}

}  // namespace

ParsedCpuList parse_cpu_list(std::string_view text) {
  skip_blanks(text);
  text = text.substr(0, text.find_last_not_of(blanks) + 1);
  const bool mask = text.starts_with("0x") || text.starts_with("0X");
  return mask ? parse_mask(text.substr(2)) : parse_ranges(text);
}

std::string format_cpu_list(std::vector<unsigned> cpus) {
  std::sort(cpus.begin(), cpus.end());
  std::string text;
  for (std::size_t next = 0; next < cpus.size();) {
    const unsigned first = cpus[next];
    unsigned last = first;
    while (next < cpus.size() && cpus[next] - last <= 1) last = cpus[next++];
    if (!text.empty()) text += ',';
    text += first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
  }
  return text;
}

std::string name_list(std::string_view noun, const std::vector<unsigned>& numbers) {
  if (numbers.empty()) return fmt::format("no {}", noun);
  const std::string list = format_cpu_list(numbers);
  const bool several = list.find_first_of(",-") != std::string::npos;
  return fmt::format("{}{} {}", noun, several ? "s" : "", list);
}

}  // namespace cqrt::affinity
