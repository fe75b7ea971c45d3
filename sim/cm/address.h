#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

namespace cqrt::sim {

/// An IPv4 or IPv6 address with a port. It may come from a peer, so is_ip() may be false.
class Address {
 public:
  /// Nothing for null, or for another family.
  static std::optional<Address> of(const sockaddr* address);
  static Address any(sa_family_t family);
  static Address loopback(sa_family_t family);

  [[nodiscard]] sa_family_t family() const { return bytes_.sin6_family; }
  [[nodiscard]] bool is_ip() const { return family() == AF_INET || family() == AF_INET6; }
  [[nodiscard]] bool is_any() const;
  /// These are the addresses of sim0.
  [[nodiscard]] bool is_loopback() const;

  [[nodiscard]] std::uint16_t port() const { return ntohs(bytes_.sin6_port); }
  [[nodiscard]] Address with_port(std::uint16_t port) const;

  /// The name of its socket on the fabric.
  [[nodiscard]] std::string name() const;
  void store(sockaddr_storage& storage) const;

 private:
  [[nodiscard]] std::uint32_t ipv4() const { return ntohl(bytes_.sin6_flowinfo); }

  /// A sockaddr_in fits in it, with the same family and port, and its address in the flow label.
  sockaddr_in6 bytes_{};
};

}  // namespace cqrt::sim
