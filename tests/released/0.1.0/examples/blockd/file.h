#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "examples/checked.h"

namespace blockd {

/// Owns a file descriptor.
class File {
 public:
  explicit File(int fd) : fd_(fd) {}
  File(const std::string& path, int flags)
      : fd_(example::checked(open(path.c_str(), flags | O_CLOEXEC, 0666), "cannot open " + path)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(fd_); }

  [[nodiscard]] int fd() const { return fd_; }

 private:
  int fd_;
};

}  // namespace blockd
