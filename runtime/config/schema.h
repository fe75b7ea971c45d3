#pragma once

// The keys, keywords and ranges of a config. Tests keep the JSON Schema and the manual in step.

#include <array>
#include <chrono>
#include <cstddef>
#include <string_view>

namespace cqrt::detail::schema {

inline constexpr auto top_keys = std::to_array<std::string_view>(
    {"version", "device", "wait", "max_spin", "budget", "ack_batch", "moderation", "log_level",
     "stall_limit", "slow_limit", "stats_socket", "allowed_cpus", "cores"});
inline constexpr auto entry_keys = std::to_array<std::string_view>(
    {"group", "cpus", "numa", "near", "count", "workers", "worker_cpus", "pool", "wait", "max_spin",
     "budget", "ack_batch", "moderation", "vector"});
inline constexpr auto moderation_keys = std::to_array<std::string_view>({"count", "period"});

// Each in the order of its enum.
inline constexpr auto wait_modes = std::to_array<std::string_view>({"adaptive", "event", "busy"});
inline constexpr auto pool_modes = std::to_array<std::string_view>({"per_core", "shared"});
inline constexpr auto cpu_sources = std::to_array<std::string_view>({"mask", "cgroup"});
inline constexpr auto log_levels =
    std::to_array<std::string_view>({"trace", "debug", "info", "warning", "error", "off"});

template <typename Value>
struct Range {
  Value lowest;
  Value highest;

  [[nodiscard]] constexpr bool holds(Value value) const {
    return value >= lowest && value <= highest;
  }
};
using NumberRange = Range<unsigned>;
using DurationRange = Range<std::chrono::nanoseconds>;

inline constexpr NumberRange budget{1, 65536};
inline constexpr NumberRange ack_batch{1, 65536};
inline constexpr NumberRange numa{0, 1023};
inline constexpr NumberRange count{1, 4096};
inline constexpr NumberRange workers{0, 1024};
inline constexpr NumberRange vector{0, 65535};
inline constexpr NumberRange moderation_count{1, 65535};
inline constexpr DurationRange moderation_period{std::chrono::microseconds(1),
                                                 std::chrono::microseconds(65535)};
inline constexpr DurationRange max_spin{{}, std::chrono::seconds(10)};
inline constexpr DurationRange stall_limit{{}, std::chrono::hours(1)};
inline constexpr DurationRange slow_limit{{}, std::chrono::hours(1)};

inline constexpr unsigned version = 1;
inline constexpr std::size_t max_threads = 8192;
inline constexpr std::size_t max_name_bytes = 64;
inline constexpr std::size_t max_socket_bytes = 107;  // sockaddr_un::sun_path, less its NUL.

inline constexpr std::size_t max_file_bytes = std::size_t{1} << 20U;
inline constexpr std::size_t max_nesting = 32;
inline constexpr std::size_t max_values = 50'000;  // With aliases expanded.

/// The software device, which is nowhere in particular.
inline constexpr std::string_view soft_device = "soft";
inline constexpr std::string_view soft_port = "soft:1";

}  // namespace cqrt::detail::schema
