#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace cqrt::bench {

/// An IPv4 or IPv6 address with a port. Plain bytes, so that MPI can carry it.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr& address);
  /// Throws std::invalid_argument for a name that does not resolve.
  static Address resolve(const std::string& host, std::uint16_t port);

  /// For rdma_cm, whose calls take no const.
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] Address with_port(std::uint16_t port) const;
  [[nodiscard]] bool link_local() const;
  /// "192.0.2.1:18515" or "[2001:db8::1]:18515".
  [[nodiscard]] std::string text() const;

 private:
  sockaddr_storage storage_{};
};

}  // namespace cqrt::bench
