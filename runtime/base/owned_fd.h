#pragma once

#include <unistd.h>

#include <cerrno>

#include "runtime/base/errors.h"

namespace cqrt::detail {

/// A file descriptor that is closed with its owner.
class OwnedFd {
 public:
  /// Takes the result of `call`. If that failed it throws Error, starting with `object`.
  OwnedFd(int fd, const char* call, const char* object = "runtime") : fd_(fd) {
    if (const int error = errno; fd < 0) throw call_failed(object, call, error);
  }
  OwnedFd(const OwnedFd&) = delete;
  OwnedFd& operator=(const OwnedFd&) = delete;
  ~OwnedFd() { close(fd_); }

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

}  // namespace cqrt::detail
