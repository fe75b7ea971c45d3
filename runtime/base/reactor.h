#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>

#include "runtime/base/fork_guard.h"
#include "runtime/base/mailbox.h"
#include "runtime/base/owned_fd.h"
#include "runtime/base/timers.h"

namespace cqrt::detail {

class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  virtual void on_ready(std::uint32_t events) noexcept = 0;

 protected:
  ~Watcher() = default;
};

/// All that can wake a loop, behind one epoll fd: its mailbox, its timers and watched fds.
///
/// A callback may fork, and the child may return from it. From then on the child's reactor calls
/// nothing and leaves the fds alone, since they are the parent's too.
///
/// Thread: `watch`, `unwatch` and sending mail from any; the rest from the loop.
class Reactor {
 public:
  explicit Reactor(const ForkGuard& fork);

  Mailbox& mailbox() { return mailbox_; }
  Timers& timers() { return timers_; }
  [[nodiscard]] int fd() const { return epoll_.get(); }

  /// Returns 0 or an errno value. A null watcher only wakes the loop.
  int watch(int fd, std::uint32_t events, Watcher* watcher);
  /// An event that was already fetched may still reach the watcher, so free it in a mail.
  void unwatch(int fd);

  /// Makes mail and timers signal `fd()`. False if there is mail already.
  bool prepare_to_sleep();
  /// Finds the fds that are ready, and with `block` waits for one. Returns whether any is.
  bool fetch(bool block);
  /// Calls their watchers.
  void dispatch();

 private:
  const ForkGuard& fork_;
  Mailbox mailbox_;
  Timers timers_;
  OwnedFd epoll_;
  std::array<epoll_event, 64> ready_{};
  unsigned ready_count_ = 0;
};

/// Returns 0 or an errno value.
int set_non_blocking(int fd, bool non_blocking);

}  // namespace cqrt::detail
