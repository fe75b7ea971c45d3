#include "sim/fabric/socket.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "sim/fabric/environment.h"

namespace cqrt::sim {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::size_t most_fds = 2;

/// A program that is not under `cqrt sim` gets a fabric of its own, which its children inherit.
std::size_t join_fabric() {
  // NOLINTBEGIN(concurrency-mt-unsafe): this runs as the library is loaded.
  if (const char* name = getenv(fabric_variable)) return std::hash<std::string_view>()(name);
  const std::string name = new_fabric_name();
  setenv(fabric_variable, name.c_str(), 0);
  // NOLINTEND(concurrency-mt-unsafe)
  return std::hash<std::string_view>()(name);
}

const std::size_t fabric = join_fabric();

struct Name {
  explicit Name(const std::string& name) {
    const std::string text = "cqrt-sim/" + std::to_string(fabric) + '/' + name;
    size += text.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = offsetof(sockaddr_un, sun_path) + 1;
};

struct Envelope {
  Envelope(const void* message, std::size_t size) : part{const_cast<void*>(message), size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
  }
  void make_room_for_fds(std::size_t count) {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(count * sizeof(int));
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(most_fds * sizeof(int))> control{};
};

int error_of(long result) { return result < 0 ? errno : 0; }

}  // namespace

Socket::Socket() : Socket(socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0), "socket") {}

Socket::Socket(int fd, const char* call) : fd_(std::make_unique<detail::OwnedFd>(fd, call)) {}

int Socket::bind(const std::string& name) const {
  const Name own(name);
  return error_of(::bind(fd(), own.get(), own.size));
}

int Socket::listen() const { return error_of(::listen(fd(), SOMAXCONN)); }

int Socket::connect(const std::string& name) const {
  const Name peer(name);
  if (::connect(fd(), peer.get(), peer.size) != 0) return errno == EAGAIN ? ETIMEDOUT : errno;
  if (peer_is_this_user()) return 0;
  shut_down();
  return ECONNREFUSED;
}

std::optional<Socket> Socket::accept() const {
  for (;;) {
    const int accepted = accept4(fd(), nullptr, nullptr, socket_flags);
    if (accepted < 0 && errno == EAGAIN) return std::nullopt;
    Socket caller(accepted, "accept");
    if (caller.peer_is_this_user()) return caller;
  }
}

bool Socket::peer_is_this_user() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

int Socket::send(std::span<const std::byte> message, std::span<const int> fds) const {
  Envelope envelope(message.data(), message.size());
  if (!fds.empty()) {
    envelope.make_room_for_fds(fds.size());
    cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(fds.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  }
  // Not sendmsg(), at which a thread that posts or polls could be cancelled.
  return error_of(syscall(SYS_sendmsg, fd(), &envelope.header, MSG_NOSIGNAL));
}

Socket::Arrival Socket::receive(std::span<std::byte> message, Fds& fds) const {
  Envelope envelope(message.data(), message.size());
  envelope.make_room_for_fds(most_fds);
  ssize_t size = 0;
  // A peer that left messages unread causes one ECONNRESET, ahead of those that it has sent.
  do {
    size = recvmsg(fd(), &envelope.header, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  } while (size < 0 && errno == ECONNRESET);
  if (size < 0) return errno == EAGAIN ? Arrival::nothing_yet : Arrival::end;

  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    std::array<int, most_fds> received{};
    const std::size_t bytes = rights->cmsg_len - CMSG_LEN(0);
    std::memcpy(received.data(), CMSG_DATA(rights), bytes);
    for (const int fd : std::span(received).first(bytes / sizeof(int))) {
      fds.emplace_back(fd, "recvmsg");
    }
  }
  return static_cast<std::size_t>(size) == message.size() ? Arrival::message : Arrival::end;
}

void Socket::shut_down() const { shutdown(fd(), SHUT_RDWR); }

}  // namespace cqrt::sim
