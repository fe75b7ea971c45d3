#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/soft/qp.h"
#include "runtime/soft/responder.h"
#include "sim/wire/link.h"

namespace cqrt::sim {

/// Carries out and answers the packets that come to a QP. It trusts nothing in them.
///
/// Thread: every call needs the device's mutex.
class Inbound {
 public:
  /// The most that one packet adds to a link's answers, with a `done` before it or after it.
  static constexpr std::size_t answer_room =
      footprint<AnswerPacket>(longest_part) + 2 * footprint<AnswerPacket>(0);

  Inbound(soft::Qp& qp, const ibv_qp_attr& attributes) : qp_(qp), attributes_(attributes) {}

  void start_at(std::uint32_t sequence) { sequence_ = sequence; }
  void reset();

  /// Takes some of the link's next packets, for as long as they are for this QP.
  void take_run(const std::shared_ptr<Link>& link, soft::Followup& followup);
  /// Lets a peer that was told to wait try again.
  void resume_peer();

  bool held = false;

 private:
  struct Run {
    /// Returns the place for the payload.
    std::byte* answer(const AnswerPacket& packet);
    void append_done();

    const std::shared_ptr<Link>& link;
    soft::Followup& followup;
    soft::Responder responder;
    std::optional<AnswerPacket> done{};  ///< Put off, since a later one stands for it too.
  };

  [[nodiscard]] std::optional<Answer> objection(const RequestPacket& packet) const;
  [[nodiscard]] bool is_well_formed(const RequestPacket& packet) const;
  void take(const RequestPacket& packet, const std::byte* payload, Run& run);
  /// False if the request has to wait, which its poster has then been told.
  bool may_start(const RequestPacket& packet, Run& run);
  ibv_wc_status carry_out(const RequestPacket& packet, const std::byte* payload, Run& run);
  ibv_wc_status deliver(const RequestPacket& packet, const std::byte* payload, Run& run);

  soft::Qp& qp_;
  const ibv_qp_attr& attributes_;

  // The packet that it expects.
  std::uint32_t sequence_ = 0;
  std::uint32_t offset_ = 0;
  // The request that is arriving, and its receive.
  std::uint16_t opcode_ = 0;
  std::uint32_t length_ = 0;
  soft::Responder::Receive receive_{};
  std::vector<ibv_sge> receive_buffers_;

  std::shared_ptr<Link> waiting_peer_;
  bool awaits_receive_ = false;
};

}  // namespace cqrt::sim
