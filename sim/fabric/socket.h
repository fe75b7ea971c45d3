#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/base/owned_fd.h"

namespace cqrt::sim {

/// A socket on this process's fabric, which carries whole messages and never blocks.
///
/// It is a Unix socket with an abstract name, so it needs no folder and ends with its process.
/// Any user can reach such a name, so both ends refuse a peer that is another user.
///
/// Calls return 0 or an errno value. Those that make an fd throw Error if they cannot.
class Socket {
 public:
  using Fds = std::list<detail::OwnedFd>;
  enum class Arrival { message, nothing_yet, end };

  Socket();

  [[nodiscard]] int fd() const { return fd_->get(); }

  [[nodiscard]] int bind(const std::string& name) const;
  [[nodiscard]] int listen() const;
  /// Gives ECONNREFUSED if nobody listens, and ETIMEDOUT if the listener has long stopped
  /// accepting.
  [[nodiscard]] int connect(const std::string& name) const;
  [[nodiscard]] std::optional<Socket> accept() const;

  int send(std::span<const std::byte> message, std::span<const int> fds = {}) const;
  /// A message that has not the size of `message` counts as the end. `fds` gets what came with it.
  Arrival receive(std::span<std::byte> message, Fds& fds) const;
  /// Both ends see the end, once they have read what was sent.
  void shut_down() const;

 private:
  Socket(int fd, const char* call);
  [[nodiscard]] bool peer_is_this_user() const;

  std::unique_ptr<detail::OwnedFd> fd_;
};

template <typename Message>
std::span<const std::byte> bytes_of(const Message& message) {
  return std::as_bytes(std::span(&message, 1));
}

template <typename Message>
std::span<std::byte> room_of(Message& message) {
  return std::as_writable_bytes(std::span(&message, 1));
}

}  // namespace cqrt::sim
