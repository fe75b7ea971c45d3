#include "examples/blockd/cm.h"

#include <fcntl.h>
#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

#include "examples/blockd/arguments.h"
#include "examples/checked.h"

namespace blockd {

using example::checked;

CmChannel open_channel() {
  CmChannel channel(checked(rdma_create_event_channel(),
                            "rdma_cm is not available; it needs an RDMA device and the kernel "
                            "module rdma_ucm"));
  checked(fcntl(channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
  return channel;
}

CmId create_id(const CmChannel& channel) {
  rdma_cm_id* id = nullptr;
  checked(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return CmId(id);
}

std::optional<CmEvent> next_event(const CmChannel& channel) {
  rdma_cm_event* event = nullptr;
  const int result = rdma_get_cm_event(channel.get(), &event);
  if (result != 0 && errno == EAGAIN) return std::nullopt;
  checked(result, "rdma_get_cm_event");

  const rdma_conn_param& peer = event->param.conn;
  CmEvent copy{event->event, event->id, event->status, peer.initiator_depth};
  if (peer.private_data != nullptr) {
    std::memcpy(copy.private_data.data(), peer.private_data,
                std::min<std::size_t>(peer.private_data_len, copy.private_data.size()));
  }
  rdma_ack_cm_event(event);
  return copy;
}

sockaddr_storage parse_address(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) {
    throw std::invalid_argument("'" + text + "' is not an address; write HOST:PORT");
  }
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto port = std::to_string(parse_number("the port", text.substr(colon + 1), 0, 65535));

  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    throw std::invalid_argument("cannot resolve '" + host + "': " + gai_strerror(error));
  }
  sockaddr_storage address{};
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

std::string format_address(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, sizeof(sockaddr_in6), host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "an unknown address";
  }
  const std::string name = host.data();
  return (address->sa_family == AF_INET6 ? "[" + name + "]" : name) + ":" + port.data();
}

}  // namespace blockd
