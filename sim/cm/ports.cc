#include "sim/cm/ports.h"

#include <cerrno>
#include <random>

namespace cqrt::sim {
namespace {

// As Linux has them by default.
constexpr unsigned first_free_port = 32'768;
constexpr unsigned free_ports = 28'232;

/// Whether a listener on every address stands in the way of one address, or the other way round.
/// The listener sees a caller that says nothing, which gives its program no event.
bool is_overlapped(const Address& address) {
  const sa_family_t family = address.family();
  const Address other = address.is_any() ? Address::loopback(family) : Address::any(family);
  return Socket().connect(other.with_port(address.port()).name()) != ECONNREFUSED;
}

/// Every IPv6 address includes every IPv4 one, so it takes that name.
Address claim_of(const Address& address, bool ipv6_only) {
  if (!address.is_any() || ipv6_only) return address;
  return Address::any(AF_INET).with_port(address.port());
}

int bind_exactly(const Socket& socket, const Address& address) {
  return is_overlapped(address) ? EADDRINUSE : socket.bind(address.name());
}

}  // namespace

int bind_port(const Socket& socket, Address& address, bool ipv6_only) {
  if (!address.is_any() && !address.is_loopback()) return EADDRNOTAVAIL;
  if (address.port() != 0) return bind_exactly(socket, claim_of(address, ipv6_only));
  const unsigned start = std::random_device()() % free_ports;
  for (unsigned step = 0; step < free_ports; ++step) {
    const Address tried = address.with_port(first_free_port + (start + step) % free_ports);
    const int error = bind_exactly(socket, claim_of(tried, ipv6_only));
    if (error == 0) address = tried;
    if (error != EADDRINUSE) return error;
  }
  return EADDRNOTAVAIL;
}

int listen_on_port(const Socket& socket, const Address& address, bool ipv6_only) {
  return is_overlapped(claim_of(address, ipv6_only)) ? EADDRINUSE : socket.listen();
}

int call_port(const Socket& socket, const Address& address) {
  for (const Address& each : {address, Address::any(address.family()), Address::any(AF_INET)}) {
    const int error = socket.connect(each.with_port(address.port()).name());
    if (error != ECONNREFUSED) return error;
  }
  return ECONNREFUSED;
}

}  // namespace cqrt::sim
