#include "sim/cm/address.h"

#include <arpa/inet.h>

#include <array>
#include <cstddef>
#include <cstring>

namespace cqrt::sim {

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port) &&
              offsetof(sockaddr_in, sin_addr) == offsetof(sockaddr_in6, sin6_flowinfo));

std::optional<Address> Address::of(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  Address copy = any(address->sa_family);
  if (!copy.is_ip()) return std::nullopt;
  std::memcpy(&copy.bytes_, address,
              copy.family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  return copy;
}

Address Address::any(sa_family_t family) {
  Address address;
  address.bytes_.sin6_family = family;
  return address;
}

Address Address::loopback(sa_family_t family) {
  Address address = any(family);
  if (family == AF_INET) {
    address.bytes_.sin6_flowinfo = htonl(INADDR_LOOPBACK);
  } else {
    address.bytes_.sin6_addr = in6addr_loopback;
  }
  return address;
}

bool Address::is_any() const {
  return family() == AF_INET ? ipv4() == INADDR_ANY : IN6_IS_ADDR_UNSPECIFIED(&bytes_.sin6_addr);
}

bool Address::is_loopback() const {
  if (family() != AF_INET) return IN6_IS_ADDR_LOOPBACK(&bytes_.sin6_addr);
  return ipv4() >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

Address Address::with_port(std::uint16_t port) const {
  Address copy = *this;
  copy.bytes_.sin6_port = htons(port);
  return copy;
}

std::string Address::name() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const void* host = &bytes_.sin6_addr;
  if (family() == AF_INET) host = &bytes_.sin6_flowinfo;
  inet_ntop(family(), host, text.data(), text.size());
  return std::string("cm/") + text.data() + '/' + std::to_string(port());
}

void Address::store(sockaddr_storage& storage) const {
  std::memcpy(&storage, &bytes_, sizeof bytes_);
}

}  // namespace cqrt::sim
