#pragma once

// The reading end of a stats socket.

#include <cqrt/error.h>

#include <functional>
#include <string>

#include "runtime/base/clock.h"
#include "runtime/monitor/wire.h"

namespace cqrt::top {

using detail::Clock;
using detail::Duration;
using detail::Snapshot;
using detail::Time;

/// Returns when the fd is readable, at the deadline, or earlier. The fd may be -1, for none.
using Wait = std::function<void(int fd, Time deadline)>;

void wait_for(int fd, Time deadline);

/// Throws Error if no snapshot comes within `limit`, and passes on what `wait` throws.
Snapshot fetch_snapshot(const std::string& path, Duration limit, const Wait& wait = wait_for);

/// Whether such an error means that the daemon has ended or hangs, and may yet come back.
bool daemon_is_away(const Error& error);

}  // namespace cqrt::top
