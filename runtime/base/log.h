#pragma once

#include <cqrt/config.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/base/activity.h"

namespace cqrt::detail {

/// A runtime's own spdlog logger, which is in no registry. Lines go to standard error, or to the
/// host's callback, one at a time. Between `start` and `stop` a thread of its own writes them, from
/// a bounded queue, so that a sink that blocks stops none of cqrt's other threads.
///
/// Thread: `start` and `stop` from the runtime's owner; the rest from any.
class Log {
 public:
  using Callback = std::function<void(LogLevel, std::string_view)>;

  Log(LogLevel level, Callback callback, WatchdogSwitch& watchdog);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { stop(); }

  /// `on_thread_start` runs first on the thread, and must not throw. Throws Error.
  void start(const void* runtime, std::function<void()> on_thread_start);
  /// After `start`. A log that has been off gets its thread now. Throws Error, and has then done
  /// nothing.
  void set_level(LogLevel level);
  /// Writes what is queued, and ends the thread. Later lines go straight to standard error: handles
  /// may log after the Runtime, when the callback's captures are gone.
  void stop();

  /// A host's thread waits a moment for its line, so that a call's warnings come before it returns.
  void write(LogLevel level, std::string_view text) const noexcept;

  /// How many lines were pushed out of the full queue.
  [[nodiscard]] std::uint64_t dropped() const;
  [[nodiscard]] const Activity& activity() const;

 private:
  class Output;
  class Backlog;

  std::shared_ptr<Backlog> backlog_;
};

/// What the exception being handled says, made printable. Call it in a catch block.
std::string describe_current_exception();

}  // namespace cqrt::detail
