#pragma once

// The fabric's rdma_cm ports, which are names of its sockets. The calls return 0 or an errno
// value.

#include "sim/cm/address.h"
#include "sim/fabric/socket.h"

namespace cqrt::sim {

/// If the port of `address` is 0, it becomes a free one.
int bind_port(const Socket& socket, Address& address, bool ipv6_only);

int listen_on_port(const Socket& socket, const Address& address, bool ipv6_only);

/// Connects to the listener on that address, or else to one on every address. That may be one for
/// IPv4 alone, which must then turn an IPv6 caller away.
int call_port(const Socket& socket, const Address& address);

}  // namespace cqrt::sim
