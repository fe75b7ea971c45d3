#pragma once

// The parts of rdma_cm that the daemon and the client share. Failures throw.

#include <rdma/rdma_cma.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

namespace blockd {

struct CmDeleter {
  void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
};
using CmChannel = std::unique_ptr<rdma_event_channel, CmDeleter>;
using CmId = std::unique_ptr<rdma_cm_id, CmDeleter>;

/// A copy of an event that has been acked, so its id may be destroyed.
struct CmEvent {
  rdma_cm_event_type type{};
  rdma_cm_id* id = nullptr;
  int status = 0;
  std::uint8_t initiator_depth = 0;
  std::array<std::byte, 32> private_data{};  ///< Padded with zeros.

  template <typename Message>
  [[nodiscard]] Message message() const {
    static_assert(sizeof(Message) <= sizeof(private_data));
    Message message;
    std::memcpy(static_cast<void*>(&message), private_data.data(), sizeof(message));
    return message;
  }
};

/// Its fd does not block.
CmChannel open_channel();
CmId create_id(const CmChannel& channel);
std::optional<CmEvent> next_event(const CmChannel& channel);

/// Reads HOST:PORT or [HOST]:PORT. Throws std::invalid_argument.
sockaddr_storage parse_address(const std::string& text);
std::string format_address(const sockaddr* address);

}  // namespace blockd
