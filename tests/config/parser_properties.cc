#include "tests/config/parser_properties.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "affinity/cpu_list.h"
#include "runtime/config/duration.h"

namespace cqrt::test {
namespace {

std::string as_proc_mask(const std::vector<unsigned>& sorted) {
  std::vector<std::uint32_t> groups(sorted.back() / 32 + 1);
  for (const unsigned cpu : sorted) groups[cpu / 32] |= 1U << (cpu % 32);
  std::reverse(groups.begin(), groups.end());
  std::string text;
  for (const std::uint32_t group : groups) {
    text += fmt::format("{}{:08x}", text.empty() ? "" : ",", group);
  }
  return text;
}

}  // namespace

std::string_view broken_parser_property(std::string_view text) {
  auto [cpus, fault] = affinity::parse_cpu_list(text, /*last_cpu=*/63);
  const std::vector<unsigned> without_n = affinity::parse_cpu_list(text).cpus;
  if (!without_n.empty() && without_n != cpus) return "only N depends on the machine";
  if (cpus.empty() == fault.empty()) return "a CPU list gives either CPUs or a fault";
  if (!cpus.empty()) {
    std::sort(cpus.begin(), cpus.end());
    if (cpus.back() >= affinity::max_cpus) return "every CPU is in range";
    // Writing drops repeats, so this also shows that there were none.
    if (affinity::parse_cpu_list(affinity::format_cpu_list(cpus)).cpus != cpus) {
      return "a CPU list survives being written and read";
    }
    if (affinity::parse_cpu_list(as_proc_mask(cpus)).cpus != cpus) {
      return "a CPU list survives being written as a mask and read";
    }
  }

  const detail::ParsedDuration duration = detail::parse_duration(text);
  if (duration.value.count() < 0) return "no duration is negative";
  if (duration.fault.empty() && !cpus.empty()) return "a bare number is no duration";
  const detail::ParsedDuration again =
      detail::parse_duration(detail::format_duration(duration.value));
  if (!again.fault.empty() || again.value != duration.value) {
    return "a duration survives being written and read";
  }
  return {};
}

}  // namespace cqrt::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view broken =
      cqrt::test::broken_parser_property({reinterpret_cast<const char*>(data), size});
  if (broken.empty()) return 0;
  static_cast<void>(std::fprintf(stderr, "untrue: %s\n", std::string(broken).c_str()));
  std::abort();
}
