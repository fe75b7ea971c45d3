#include "runtime/monitor/inherited_socket.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "runtime/monitor/unix_socket.h"

namespace cqrt::detail {
namespace {

/// The process that called listen() on this socket or on its peer, or 0.
pid_t maker_of(int socket) {
  ucred maker{};
  socklen_t size = sizeof maker;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 ? maker.pid : 0;
}

bool is_bound_to(int fd, const std::string& path) {
  sockaddr_un address{};
  socklen_t size = sizeof address - 1;  // Leaves the path its NUL.
  return getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
         address.sun_family == AF_UNIX && path == address.sun_path;
}

bool ends_soon(pid_t process) {
  const auto fd = static_cast<int>(syscall(SYS_pidfd_open, process, 0));
  if (fd < 0) return errno == ESRCH;
  const OwnedFd owned(fd, "pidfd_open");
  pollfd ended{fd, POLLIN, 0};
  return poll_until({&ended, 1}, Clock::now() + std::chrono::seconds(1));
}

}  // namespace

bool inherited_from_the_dead(const std::string& path) {
  std::error_code no_proc;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", no_proc)) {
    const int fd = std::stoi(entry.path().filename());
    const pid_t maker = is_bound_to(fd, path) ? maker_of(fd) : 0;
    if (maker == 0 || maker == getpid()) continue;
    // Another socket may have taken the file's place since.
    const OwnedFd probe = make_unix_socket(SOCK_STREAM);
    if (connect_to(probe, path) == 0 && maker_of(probe.get()) == maker) return ends_soon(maker);
  }
  return false;
}

}  // namespace cqrt::detail
