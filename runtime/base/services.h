#pragma once

#include <cqrt/config.h>

#include <utility>

#include "runtime/base/activity.h"
#include "runtime/base/event_thread.h"
#include "runtime/base/fork_guard.h"
#include "runtime/base/log.h"
#include "runtime/base/reactor.h"

namespace cqrt::detail {

/// What every part of one runtime uses. Handles share it, so it may outlive the Runtime; its
/// address is the runtime's identity in a ThreadRole.
struct Services {
  /// `start_watchdog` runs on the housekeeping thread, and so never after that has stopped.
  Services(LogLevel level, Log::Callback on_log, std::function<void()> start_watchdog)
      : watchdog([this, start = std::move(start_watchdog)] { housekeeping.mailbox().post(start); }),
        log(level, std::move(on_log), watchdog),
        events(watchdog, fork) {}

  Reactor housekeeping;  ///< The Housekeeper serves it.
  ForkGuard fork;
  WatchdogSwitch watchdog;
  Log log;
  EventThread events;
};

}  // namespace cqrt::detail
