#include "benchmarks/cm/address.h"

#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "runtime/base/text.h"

namespace cqrt::bench {

Address::Address(const sockaddr& address) {
  std::memcpy(&storage_, &address,
              address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
}

Address Address::resolve(const std::string& host, std::uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found)) {
    throw std::invalid_argument("cannot resolve " + detail::quote(host) + ": " +
                                gai_strerror(error) +
                                "; give the IP address of an RDMA interface, and a port with -p");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // IPv4 first, since that is what a listener takes by default.
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (each->ai_family == AF_INET) return Address(*each->ai_addr).with_port(port);
  }
  return Address(*owner->ai_addr).with_port(port);
}

Address Address::with_port(std::uint16_t port) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address copy = *this;
  const std::uint16_t big_endian = htons(port);
  std::memcpy(reinterpret_cast<char*>(&copy.storage_) + offsetof(sockaddr_in, sin_port),
              &big_endian, sizeof big_endian);
  return copy;
}

bool Address::link_local() const {
  sockaddr_in6 address{};
  std::memcpy(&address, &storage_, sizeof address);
  return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.sin6_addr);
}

std::string Address::text() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(reinterpret_cast<const sockaddr*>(&storage_), sizeof storage_, host.data(),
                  host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  const std::string name = host.data();
  return (family() == AF_INET6 ? "[" + name + "]" : name) + ":" + port.data();
}

}  // namespace cqrt::bench
