#pragma once

// What the clients and the servers of `rpc` agree on.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "benchmarks/workload/bare_srq.h"
#include "benchmarks/workload/cache_aligned.h"

namespace cqrt::bench {

/// A request, and its reply. It is small enough to go inline on every common adapter.
struct Echo {
  std::uint64_t number = 0;
  std::array<std::uint64_t, 3> filler{};
};

struct EchoLoad {
  /// The depth of every send queue.
  static constexpr unsigned sends = 64;
  /// The hand-written senders signal the first chain that ends this far after the last signal.
  static constexpr unsigned signal_interval = sends / 2;
  static constexpr unsigned largest_window = 16;
  static constexpr unsigned buffer_size = cache_line;

  unsigned clients = 0;

  /// The requests that one client has in flight: a power of two. Many clients have fewer each, so
  /// that the server's buffers fit an adapter's SRQ.
  [[nodiscard]] unsigned window() const {
    constexpr unsigned most_in_flight = 16'000;
    return std::bit_floor(std::clamp(most_in_flight / clients, 1U, largest_window));
  }
  [[nodiscard]] unsigned in_flight() const { return clients * window(); }
  /// What a server needs if it frees a request's buffer as it posts the reply. The rest is for the
  /// buffers of one chain, and for those that wait to be posted as a list.
  [[nodiscard]] unsigned fewest_buffers() const {
    return in_flight() + sends + BareSrq::list_length;
  }
  /// For a CQ with an SRQ of that size. A QP that fails completes even its unsignalled sends.
  [[nodiscard]] unsigned cq_depth(unsigned receives) const { return receives + clients * sends; }

  static ibv_qp_init_attr qp_attributes(ibv_cq* cq, ibv_srq* srq) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = cq;
    attributes.srq = srq;
    attributes.cap.max_send_wr = sends;
    attributes.cap.max_send_sge = 1;
    attributes.cap.max_inline_data = sizeof(Echo);
    attributes.qp_type = IBV_QPT_RC;
    return attributes;
  }
};

}  // namespace cqrt::bench
