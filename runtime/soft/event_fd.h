#pragma once

#include <unistd.h>

#include <cstdint>

#include "runtime/base/owned_fd.h"

namespace cqrt::soft {

/// The fd of an event queue: a semaphore with a token for each event. It may hold a token too many
/// but never one too few, so a reader that finds no event behind its token takes another.
///
/// Thread: any.
class EventFd {
 public:
  EventFd();  ///< Throws Error.

  [[nodiscard]] int fd() const { return fd_.get(); }

  void give(std::uint64_t tokens) const;
  /// Returns 0 or an errno value. Blocks unless the user has set O_NONBLOCK.
  [[nodiscard]] int take() const;
  /// Takes back up to `tokens`, without blocking. A child of fork() leaves them to its parent.
  void withdraw(std::uint64_t tokens) const;

 private:
  detail::OwnedFd fd_;
  const pid_t maker_ = getpid();
};

}  // namespace cqrt::soft
