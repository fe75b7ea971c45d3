#pragma once

namespace cqrt::soak {

/// Runs `tasks` small tasks inside cqrt::parallel, and returns what went wrong, or null. Call it
/// from a handler, and say whether that runs in a pool.
const char* fork_and_join(unsigned tasks, bool pooled);

}  // namespace cqrt::soak
