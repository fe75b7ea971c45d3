#include "runtime/monitor/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

int call_with_address(decltype(connect) call, const OwnedFd& socket, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  // A leading NUL would make an abstract socket, which has no permissions.
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw make_error(EINVAL, socket_label(path) + ": that is no path; name a file");
  }
  if (path.size() >= sizeof address.sun_path) {
    throw make_error(EINVAL, socket_label(path) + ": the path has " + std::to_string(path.size()) +
                                 " bytes, and a socket's can have " +
                                 std::to_string(sizeof address.sun_path - 1) +
                                 "; use a shorter or a relative one");
  }
  path.copy(address.sun_path, path.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
             ? 0
             : errno;
}

}  // namespace

std::string socket_label(const std::string& path) { return "stats socket " + quote(path); }

OwnedFd make_unix_socket(int type) {
  return {socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"};
}

int bind_to(const OwnedFd& socket, const std::string& path) {
  return call_with_address(bind, socket, path);
}

int connect_to(const OwnedFd& socket, const std::string& path) {
  return call_with_address(connect, socket, path);
}

bool poll_until(std::span<pollfd> fds, Time deadline) {
  const timespec left = to_timespec(Time(std::max(deadline - Clock::now(), Duration::zero())));
  return ppoll(fds.data(), fds.size(), deadline == Time::max() ? nullptr : &left, nullptr) > 0;
}

}  // namespace cqrt::detail
