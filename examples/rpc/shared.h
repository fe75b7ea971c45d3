#pragma once

// What the server and the client both need. Failures throw.

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <charconv>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "examples/checked.h"

namespace rpc {

using example::checked;

constexpr unsigned max_message = 1024;  ///< In bytes, for a request or a reply.

struct Deleter {
  void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Deleter>;

/// With no channel, the id's calls block until they are done.
inline Owned<rdma_cm_id> create_id(rdma_event_channel* channel) {
  rdma_cm_id* id = nullptr;
  checked(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return Owned<rdma_cm_id>(id);
}

inline std::uint16_t parse_number(std::string_view text) {
  std::uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a number from 0 to 65535");
  }
  return number;
}

inline sockaddr_in parse_address(const std::string& host, std::string_view port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(parse_number(port));
  if (inet_pton(AF_INET, host.c_str(), &address.sin_addr) != 1) {
    throw std::invalid_argument("'" + host + "' is not an IPv4 address");
  }
  return address;
}

}  // namespace rpc
