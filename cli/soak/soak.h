#pragma once

// A random load on the public interface, checked against a reference of cqrt's guarantees.
// Each driver plays one Episode after another on a shared runtime, and every third is a
// ServerEpisode. tests/property/ plays the same episodes from fixed seeds, and tests the checks by
// spoiling real entries and reports on their way to them.

#include <cqrt/config.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "cli/soak/report.h"

namespace cqrt::soak {

struct Options {
  std::string device = "soft";
  std::string like{};  ///< The provider that the software device imitates, if any.
  std::optional<unsigned> gid_index{};
  /// Without one, each wait mode gets a runtime of its own and a third of the run.
  std::optional<Config> config{};
  /// Fixes what each thread does, but not how the threads interleave.
  std::uint64_t seed = 0;
  std::chrono::duration<double> duration = std::chrono::seconds(10);
  std::uint64_t most_episodes = UINT64_MAX;  ///< Of each driver on each runtime.
  unsigned drivers = 4;                      ///< Threads that play episodes.
  unsigned longest_burst = 256;              ///< Requests that one step may ask for.
  /// A thread that waits this long for one thing has hung.
  std::chrono::milliseconds patience = std::chrono::seconds(60);
  /// Where there is time, an adapter may stay hung for the 5 s after which an Endpoint gives up.
  bool long_hangs = true;
  Tally::Listener on_violation{};
  bool reconfigures = false;  ///< The settings change many times a second.
};

/// Throws if the device cannot be opened or the runtime cannot start. After a hang it leaves the
/// hung threads behind, so the process should end without running destructors.
Report run(const Options& options);

}  // namespace cqrt::soak
