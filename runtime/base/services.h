#pragma once

#include <cqrt/config.h>

#include <utility>

#include "runtime/base/activity.h"
#include "runtime/base/event_thread.h"
#include "runtime/base/fork_guard.h"
#include "runtime/base/log.h"
#include "runtime/base/reactor.h"
#include "runtime/base/receives_registry.h"
#include "runtime/base/slow_calls.h"

namespace cqrt::detail {

/// What every part of one runtime uses. Handles share it, so it may outlive the Runtime; its
/// address is the runtime's identity in a ThreadRole.
struct Services : private Mail {
  /// `start_watchdog` runs on the housekeeping thread, and so never after that has stopped.
  Services(LogLevel level, Log::Callback on_log, std::function<void()> start_watchdog)
      : watchdog([this] { housekeeping.mailbox().send(*this); }),
        log(level, std::move(on_log), watchdog),
        events(watchdog, fork),
        start_watchdog_(std::move(start_watchdog)) {}
  virtual ~Services() = default;

  ForkGuard fork;
  Reactor housekeeping{fork};  ///< The Housekeeper serves it.
  WatchdogSwitch watchdog;
  Log log;
  EventThread events;
  SlowCalls slow_calls{log, fork};
  ReceivesRegistry shared_receives;

 private:
  // A thread that wakes sends this, so it must need no memory. Only a watchdog that has started can
  // be turned off, so it is never sent twice at once.
  void deliver() noexcept override { start_watchdog_(); }

  std::function<void()> start_watchdog_;
};

}  // namespace cqrt::detail
