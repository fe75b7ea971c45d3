#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cqrt::affinity {

/// Linux cannot be built for more CPUs than this.
inline constexpr unsigned max_cpus = 8192;

struct ParsedCpuList {
  std::vector<unsigned> cpus{};  ///< In the order written, none twice. Empty after a fault.
  std::string fault{};           ///< What is wrong and what would be right; empty if nothing is.
};

/// Reads "2-3,8", "2 - 3, 8", "2 3", "0-14:2" (every second CPU), "0-15:2/4" (the first two of
/// every four), or a mask such as "0xC" or "00000000,0000000c". "N" stands for `last_cpu`.
ParsedCpuList parse_cpu_list(std::string_view text, std::optional<unsigned> last_cpu = {});

/// Whether `text` is eight hex digits, which is how /proc writes each 32 CPUs of a mask.
bool is_mask_group(std::string_view text);

/// Sorted, with ranges, as the kernel writes it: "2-3,8".
std::string format_cpu_list(std::vector<unsigned> cpus);

/// The same after a noun that agrees with it: "CPU 2", "CPUs 2-3".
std::string name_list(std::string_view noun, const std::vector<unsigned>& numbers);

}  // namespace cqrt::affinity
