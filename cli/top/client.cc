#include "cli/top/client.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "runtime/monitor/unix_socket.h"

namespace cqrt::top {
namespace {

constexpr Duration retry_after = std::chrono::milliseconds(20);

Error refusal(const std::string& path, int error) {
  struct stat file {};
  if (stat(path.c_str(), &file) == 0 && !S_ISSOCK(file.st_mode)) {
    return detail::make_error(ENOTSOCK,
                              "that is not a socket; give the path in the daemon's stats_socket");
  }
  switch (error) {
    case ENOENT:
      return detail::make_error(error,
                                "there is no such socket; start the daemon with this path as the "
                                "stats_socket of its config");
    case ECONNREFUSED:
      return detail::make_error(error,
                                "nothing listens there, so its daemon has ended; start it again");
    case EACCES:
      return detail::make_error(error,
                                "permission denied; run this as the daemon's user, or as root");
    default:
      return detail::make_error(error, detail::errno_code(error).message() +
                                           "; give the path in the daemon's stats_socket");
  }
}

/// Empty if the daemon is too busy, hangs up early or misses the deadline.
std::optional<std::string> receive(const detail::OwnedFd& socket, Time deadline, const Wait& wait) {
  std::string message;
  std::array<char, 65536> buffer{};
  for (std::size_t size = detail::wire_header_size; message.size() < size;) {
    if (Clock::now() >= deadline) return {};
    const ssize_t count =
        recv(socket.get(), buffer.data(), std::min(buffer.size(), size - message.size()), 0);
    if (count > 0) {
      message.append(buffer.data(), static_cast<std::size_t>(count));
      if (message.size() == detail::wire_header_size) size = detail::message_size(message);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      wait(socket.get(), deadline);
    } else {
      return {};
    }
  }
  return message;
}

std::optional<Snapshot> try_to_fetch(const std::string& path, Time deadline, const Wait& wait) {
  const detail::OwnedFd socket = detail::make_unix_socket(SOCK_STREAM);
  const int error = detail::connect_to(socket, path);
  if (error == EAGAIN) return {};
  try {
    if (error != 0) throw refusal(path, error);
    const std::optional<std::string> message = receive(socket, deadline, wait);
    if (!message) return {};
    return detail::decode(*message);
  } catch (const Error& cause) {
    throw Error(cause.code(), detail::socket_label(path) + ": " + cause.what());
  }
}

}  // namespace

void wait_for(int fd, Time deadline) {
  std::array waits = {pollfd{fd, POLLIN, 0}};
  detail::poll_until(waits, deadline);
}

Snapshot fetch_snapshot(const std::string& path, Duration limit, const Wait& wait) {
  const Time deadline = detail::deadline_after(Clock::now(), limit);
  while (Clock::now() < deadline) {
    if (auto snapshot = try_to_fetch(path, deadline, wait)) return std::move(*snapshot);
    wait(-1, std::min(deadline, Clock::now() + retry_after));
  }
  throw detail::make_error(ETIMEDOUT,
                           detail::socket_label(path) +
                               ": the daemon does not answer; it may be stopped, held by a "
                               "debugger or out of file descriptors");
}

bool daemon_is_away(const Error& error) {
  return error.code() == std::errc::no_such_file_or_directory ||
         error.code() == std::errc::connection_refused || error.code() == std::errc::timed_out;
}

}  // namespace cqrt::top
