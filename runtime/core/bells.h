#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/base/owned_fd.h"

namespace cqrt::detail {

/// Wakes the waiters that sleep on a channel, which nothing else but a completion can. It rings
/// once and stays readable, so any number can share it: each that wakes takes a new one.
///
/// Thread: any.
class Bell {
 public:
  /// Throws Error.
  Bell() : fd_(eventfd(0, EFD_CLOEXEC), "eventfd") {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  void ring() {
    if (!rung_.exchange(true)) eventfd_write(fd(), 1);
  }
  /// It orders nothing: one who misses the ring finds the fd readable.
  [[nodiscard]] bool rung() const { return rung_.load(); }

 private:
  OwnedFd fd_;
  std::atomic<bool> rung_ = false;
};

/// Shares out a core's bells. One for each queue would double the fds, and one for all would wake
/// every waiter for each fence.
///
/// Thread: any.
class Bells {
 public:
  /// One that had not rung. Throws Error.
  std::shared_ptr<Bell> take() {
    constexpr long queues_per_bell = 32;
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Bell> bell = newest_.lock();
    if (!bell || bell->rung() || bell.use_count() > queues_per_bell) {
      newest_ = bell = std::make_shared<Bell>();
    }
    return bell;
  }

 private:
  std::mutex mutex_;
  std::weak_ptr<Bell> newest_;
};

}  // namespace cqrt::detail
