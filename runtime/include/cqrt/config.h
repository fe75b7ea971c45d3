#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace cqrt {

namespace detail {
struct ConfigSource;
}  // namespace detail

/// What a core and its workers do when they run out of work.
enum class WaitMode {
  adaptive,  ///< Spin before sleeping if recent work has mostly come within `max_spin`.
  event,     ///< Sleep at once.
  busy,      ///< Never sleep.
};

/// Whether the cores of one entry each have their own workers, or share them all.
enum class PoolMode { per_core, shared };

enum class LogLevel { trace, debug, info, warning, error, off };

/// Which CPUs the runtime may put its threads on.
enum class AllowedCpus {
  mask,    ///< Those in the affinity mask of the main thread or of the thread that starts it.
  cgroup,  ///< All that the cgroup's cpuset holds, whatever has pinned those threads.
};

/// The adapter holds a CQ's event back until `count` completions have arrived or `period` has
/// passed (ibv_modify_cq). Zero in both means off, even where the Config turns moderation on.
struct Moderation {
  unsigned count = 0;
  std::chrono::microseconds period{};

  bool operator==(const Moderation&) const = default;
};

/// One entry under `cores`: some cores that share their settings. A setting that is left empty
/// comes from the Config. CPU numbers are the operating system's, as in taskset.
struct CoreConfig {
  std::string group{};
  std::vector<unsigned> cpus{};         ///< A core on each. If empty, cqrt picks `count` CPUs.
  std::optional<unsigned> numa{};       ///< Pick CPUs on this NUMA node.
  std::string near{};                   ///< Pick CPUs near this device.
  std::optional<unsigned> count{};      ///< How many cores; one if empty.
  std::optional<unsigned> workers{};    ///< Pool threads per core; none if empty.
  std::vector<unsigned> worker_cpus{};  ///< A worker on each, shared out evenly.
  PoolMode pool = PoolMode::per_core;
  std::optional<WaitMode> wait{};
  std::optional<std::chrono::nanoseconds> max_spin{};
  std::optional<unsigned> budget{};
  std::optional<unsigned> ack_batch{};
  std::optional<unsigned> vector{};  ///< The completion vector; the CPU's nearest if empty.
  std::optional<Moderation> moderation{};

  bool operator==(const CoreConfig&) const = default;
};

/// Where the runtime's threads go and how they wait. The default is one core near the device,
/// with one worker if a second CPU is allowed.
///
/// Thread: a plain value.
struct Config {
  std::string device{};  ///< Cores default to this device's NUMA node.
  WaitMode wait = WaitMode::adaptive;
  std::chrono::nanoseconds max_spin = std::chrono::microseconds(200);
  unsigned budget = 64;     ///< Completions of one queue per turn.
  unsigned ack_batch = 64;  ///< Events per call of ibv_ack_cq_events.
  LogLevel log_level = LogLevel::info;
  std::vector<CoreConfig> cores{};
  bool all_cores = false;  ///< `cores: all`: one per physical core, SMT siblings as its workers.
  std::optional<Moderation> moderation{};
  /// A callback that holds a thread for longer is reported as stuck. Zero turns that off.
  std::chrono::nanoseconds stall_limit = std::chrono::seconds(1);
  std::string stats_socket{};  ///< The path of a Unix socket for `cqrt top`; none if empty.
  /// Set by `load` and `parse`, so that a fault found at start-up can name its line.
  std::shared_ptr<const detail::ConfigSource> source{};
  /// A list stands for those of its CPUs that the cgroup's cpuset holds.
  std::variant<AllowedCpus, std::vector<unsigned>> allowed_cpus = AllowedCpus::mask;
  /// Every callback of a queue or a running core that waits and runs for longer in all is reported
  /// as slow, once it has returned. Zero turns that off.
  std::chrono::nanoseconds slow_limit{};

  /// Reads a YAML file, or only its top-level key `section`. Throws an Error that lists every
  /// fault with its line and column.
  static Config load(const std::string& path, std::string_view section = {});
  /// Does the same as `load`, for YAML text.
  static Config parse(std::string_view yaml, std::string_view section = {});
};

}  // namespace cqrt
