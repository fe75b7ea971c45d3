#pragma once

#include <poll.h>

#include <span>
#include <string>

#include "runtime/base/clock.h"
#include "runtime/base/owned_fd.h"

namespace cqrt::detail {

/// How errors name the socket.
std::string socket_label(const std::string& path);

/// A non-blocking, close-on-exec socket of that type.
OwnedFd make_unix_socket(int type);

// These return 0 or an errno value, and throw Error for a path that no socket can have.
int bind_to(const OwnedFd& socket, const std::string& path);
int connect_to(const OwnedFd& socket, const std::string& path);

/// poll(2) with a deadline, which may be `Time::max()`. Returns whether any fd is ready.
bool poll_until(std::span<pollfd> fds, Time deadline);

}  // namespace cqrt::detail
