#pragma once

#include <functional>
#include <vector>

namespace cqrt::detail {

class Runner;

/// A place where a core has callbacks run: on its own thread, or in its pool.
///
/// Thread: any, since it does not change once the runtime has started.
struct Site {
  Runner* runner = nullptr;
  unsigned core = 0;
  /// Has the core's `on_turn` follow a callback. Empty if there is none, or it follows anyway.
  std::function<void()> request_turn{};
  /// The sites of the same kind and group that have other runners, nearest first.
  std::vector<const Site*> neighbours{};
};

}  // namespace cqrt::detail
