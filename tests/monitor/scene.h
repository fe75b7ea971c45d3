#pragma once

// What the tests of the stats socket, `cqrt top` and the metrics share.

#include <cqrt/stats.h>

#include <memory>
#include <string>
#include <vector>

#include "runtime/monitor/stats_server.h"
#include "tests/affinity/fake_root.h"
#include "tests/support/bare_services.h"
#include "tests/support/rig.h"

namespace cqrt::test {

/// Quotes, a newline, escape sequences, format strings, bad UTF-8, wide and combining characters.
std::vector<std::string> awkward_names();

/// Queue N is called "queue-N", has the id N + 1 and has had N completions.
Stats made_up_stats(unsigned cores, unsigned queues);

/// A path for a socket in a temporary folder, and ways to serve it.
struct Scene {
  /// For a runtime on the software device that finds a stuck callback quickly.
  [[nodiscard]] RigOptions rig_options(unsigned workers = 0) const;
  [[nodiscard]] std::unique_ptr<detail::StatsServer> serve(
      Stats stats, detail::Duration patience = std::chrono::hours(1)) const;

  FakeRoot folder;
  std::string path = folder.path() + "/s";
  mutable BareServices services;
};

/// A queue whose handler is held, once it has been given a completion, until `latch` opens.
class StuckQueue {
 public:
  StuckQueue(const Rig& rig, const std::string& name);
  StuckQueue(const StuckQueue&) = delete;
  StuckQueue& operator=(const StuckQueue&) = delete;
  ~StuckQueue() { latch.open(); }

  Latch latch;
  Queue queue;
};

}  // namespace cqrt::test
