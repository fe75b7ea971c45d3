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
constexpr std::size_t group_digits = 8;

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

std::string_view trimmed(std::string_view text) {
  skip_blanks(text);
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool starts_with_any(std::string_view text, std::string_view letters) {
  return !text.empty() && letters.find(text.front()) != std::string_view::npos;
}

bool is_hex(std::string_view text) {
  return !text.empty() &&
         text.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

std::string_view without_0x(std::string_view text) {
  return text.starts_with("0x") || text.starts_with("0X") ? text.substr(2) : text;
}

/// A number too long for `value` reads as max_cpus.
bool take_number(std::string_view& text, unsigned last_cpu, unsigned& value) {
  if (starts_with_any(text, "Nn")) {
    value = last_cpu;
    text.remove_prefix(1);
  } else {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc::invalid_argument) return false;
    if (error == std::errc::result_out_of_range) value = max_cpus;
    text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  }
  if (starts_with_any(text, "0123456789Nn")) return false;  // "2N" is not "2 N".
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

/// Reads a mask as /proc writes it, whose first group may be short. Empty for other text.
std::optional<ParsedCpuList> parse_proc_mask(std::string_view text) {
  std::size_t comma = text.find(',');
  if (comma == std::string_view::npos && !is_mask_group(text)) return {};
  const std::string_view first = without_0x(trimmed(text.substr(0, comma)));
  std::string digits(first);
  while (comma != std::string_view::npos) {
    text.remove_prefix(comma + 1);
    comma = text.find(',');
    const std::string_view group = trimmed(text.substr(0, comma));
    if (!is_mask_group(group)) return {};
    digits += group;
  }
  return first.empty() || first.size() > group_digits ? malformed() : parse_mask(digits);
}

/// The first `used` CPUs of every `group`, counted from `first`.
struct Range {
  unsigned first = 0;
  unsigned last = 0;
  unsigned used = 1;
  unsigned group = 1;
};

bool take_range(std::string_view& text, unsigned last_cpu, Range& range) {
  if (!take_number(text, last_cpu, range.first)) return false;
  range.last = range.first;
  if (!take(text, '-')) return true;
  if (!take_number(text, last_cpu, range.last)) return false;
  if (!take(text, ':')) return true;
  if (!take_number(text, last_cpu, range.group)) return false;
  if (take(text, '/')) {
    range.used = range.group;
    if (!take_number(text, last_cpu, range.group)) return false;
  }
  return range.group != 0;
}

ParsedCpuList parse_ranges(std::string_view text, std::optional<unsigned> last_cpu) {
  ParsedCpuList list;
  std::bitset<max_cpus> seen;
  do {
    const std::string_view before = text;
    Range range;
    if (!take_range(text, last_cpu.value_or(1), range)) return malformed();
    const auto [first, last, used, group] = range;
    const bool has_n =
        before.substr(0, before.size() - text.size()).find_first_of("Nn") != std::string_view::npos;
    if (has_n && !last_cpu) {
      return refuse("the machine's last CPU is not known; write a number for N");
    }
    if (std::max({first, last, used, group}) >= max_cpus) return too_high();
    if (last < first && has_n) {
      return refuse(
          fmt::format("N is the machine's last CPU, {}, which makes the range {}-{}; start it at a "
                      "CPU below its end",
                      *last_cpu, first, last));
    }
    if (last < first) {
      return refuse(fmt::format("the range {0}-{1} is reversed; write {1}-{0}", first, last));
    }
    if (used == 0) return refuse("the range takes no CPU; 0-15:2/4 takes two of every four");
    if (used > group) {
      return refuse(fmt::format("{0}/{1} takes {0} of every {1} CPUs; write {1}/{0}", used, group));
    }
    for (unsigned cpu = first; cpu <= last; ++cpu) {
      if ((cpu - first) % group >= used) continue;
      if (seen[cpu]) return refuse(fmt::format("CPU {} is used twice; name each CPU once", cpu));
      seen[cpu] = true;
      list.cpus.push_back(cpu);
    }
    take(text, ',');
  } while (!text.empty());
  return list;
}

}  // namespace

ParsedCpuList parse_cpu_list(std::string_view text, std::optional<unsigned> last_cpu) {
  text = trimmed(text);
  if (auto mask = parse_proc_mask(text)) return std::move(*mask);
  if (without_0x(text) != text) return parse_mask(without_0x(text));
  // On a machine with fewer than 29 CPUs, /proc writes a mask of fewer than eight digits.
  if (text.size() < group_digits && is_hex(text) &&
      text.find_first_not_of("0123456789") != std::string_view::npos) {
    return refuse(
        fmt::format("that is not a CPU list like 2-3,8; if it is a mask, write 0x{}", text));
  }
  return parse_ranges(text, last_cpu);
}

bool is_mask_group(std::string_view text) { return text.size() == group_digits && is_hex(text); }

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
