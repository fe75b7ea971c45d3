#pragma once

#include <cqrt/stats.h>

#include <functional>
#include <string>
#include <thread>

#include "runtime/base/services.h"
#include "runtime/monitor/listener.h"
#include "runtime/monitor/readers.h"

namespace cqrt::detail {

/// Sends a snapshot to whoever connects to the stats socket, from a thread of its own that sleeps
/// while nobody does. It never reads from a connection and never waits for one.
///
/// Lifetime: serves from construction to destruction. `services` must outlive it.
class StatsServer {
 public:
  using Source = std::function<Stats()>;

  /// `on_thread_start` and `source` run on the server's thread. Throws Error.
  StatsServer(const std::string& path, Services& services, Source source,
              std::function<void()> on_thread_start, Duration patience = std::chrono::seconds(10));
  ~StatsServer();

 private:
  void run();
  /// Returns false when it is time to stop.
  bool wait();
  void accept_some();
  const Answer& fresh_answer();

  const std::string label_;
  Services& services_;
  const Source source_;
  const Time started_ = Clock::now();
  const Listener listener_;
  const OwnedFd stop_;

  // The thread's own.
  Readers readers_;
  Answer answer_;
  Time answer_expires_;
  Time last_accept_;
  Time accept_from_;
  Time warn_from_;

  std::thread thread_;
};

}  // namespace cqrt::detail
