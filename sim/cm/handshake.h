#pragma once

// What two rdma_cm ids say to each other. The end of their socket is the disconnect.

#include <array>
#include <cstddef>
#include <cstdint>

#include "sim/cm/address.h"

namespace cqrt::sim {

enum class Step : std::uint32_t { request, reply, ready, reject };

/// InfiniBand's sizes. Private data always arrives padded to these, as it does there.
constexpr std::size_t private_data_size(Step step) {
  switch (step) {
    case Step::request:
      return 56;
    case Step::reply:
      return 196;
    case Step::reject:
      return 148;
    default:
      return 0;
  }
}

using PrivateData = std::array<std::byte, private_data_size(Step::reply)>;

// InfiniBand's reasons for a rejection, which are the status of its event.
inline constexpr int nobody_listens = 8;
inline constexpr int rejected_by_program = 28;

/// The fields of rdma_conn_param, as its sender means them.
struct Handshake {
  Step step{};
  std::uint32_t qp_number = 0;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t flow_control = 0;
  std::uint8_t retry_count = 0;
  std::uint8_t rnr_retry_count = 0;
  std::uint8_t srq = 0;
  std::uint16_t reason = 0;
  Address source{};
  Address destination{};
  PrivateData private_data{};
};

}  // namespace cqrt::sim
