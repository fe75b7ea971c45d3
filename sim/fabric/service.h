#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "runtime/base/clock.h"
#include "runtime/base/owned_fd.h"
#include "sim/fabric/socket.h"

namespace cqrt::sim {

using detail::Clock;
using detail::Duration;
using detail::Time;

/// A thread that does what an adapter or the kernel would do while the program is busy or asleep.
/// It waits for sockets and alarms, and names each by its owner's key. It has no signals.
///
/// Thread: the owner's mutex guards every call but stop(), and `serve` must take it.
class Service {
 public:
  using Key = std::uint64_t;
  /// Gets the sockets that have news, which it must read until they have no more. Returns whether
  /// it wants another call after `tick`, even without news.
  using Serve = std::function<bool(std::span<const Key>)>;

  static constexpr std::chrono::milliseconds tick{1};

  /// Throws Error.
  Service(const std::string& name, Serve serve);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() { stop(); }

  /// Until the socket is closed. Throws Error.
  void watch(const Socket& socket, Key key) { watch(socket.fd(), key); }
  void unwatch(const Socket& socket);
  /// Gives `take` each caller of a watched listener. If that throws, or the process is short of
  /// fds, an alarm with the listener's key asks for another try.
  void accept_all(const Socket& listener, Key key, const std::function<void(Socket)>& take);

  void set_alarm(Time time, Key key);
  /// `serve` must call it.
  std::vector<Key> take_alarms();

  void stop();
  /// For the child of a fork, which has not the thread.
  void forget_thread() { new (&thread_) std::thread; }

 private:
  void watch(int fd, Key key);
  void set_timer(Time time);
  void run();

  const Serve serve_;
  const detail::OwnedFd epoll_;
  const detail::OwnedFd timer_;
  std::multimap<Time, Key> alarms_;
  bool has_warned_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace cqrt::sim
