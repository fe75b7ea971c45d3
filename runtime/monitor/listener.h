#pragma once

#include <sys/stat.h>

#include <string>

#include "runtime/base/fork_guard.h"
#include "runtime/base/owned_fd.h"

namespace cqrt::detail {

/// A listening Unix socket that only its owner may use, and its file.
///
/// It replaces a socket that a dead process left behind, or left to this one as daemon() does, and
/// never any other file.
/// Lifetime: the destructor removes the file, unless another has taken its place or the caller is a
/// child of fork().
class Listener {
 public:
  /// Throws Error.
  explicit Listener(const std::string& path);
  ~Listener();

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  void remove_if_stale(const std::string& path) const;
  bool examine(struct stat& file) const;

  ForkGuard fork_;
  OwnedFd folder_;  // Finds the file again after a chdir.
  std::string name_;
  OwnedFd socket_;
  struct stat file_ {};
};

}  // namespace cqrt::detail
