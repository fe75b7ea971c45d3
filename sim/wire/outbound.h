#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>

#include "runtime/soft/qp.h"
#include "runtime/soft/requester.h"
#include "sim/fabric/service.h"
#include "sim/wire/link.h"

namespace cqrt::sim {

class Wire;

/// Turns a QP's requests into packets, and their answers into completions.
///
/// Thread: every call needs the device's mutex, and those that take a Followup need the QP's send
/// lock too.
class Outbound {
 public:
  Outbound(Wire& wire, soft::Qp& qp, const ibv_qp_attr& attributes)
      : wire_(wire), qp_(qp), attributes_(attributes) {}

  /// `link` is null if no context has the peer's number.
  void connect(std::shared_ptr<Link> link);
  void start_at(std::uint32_t sequence) { sequence_ = sequence; }
  void reset();

  /// Sends what can be sent.
  void advance(soft::Followup& followup);
  void take(const Link& from, const AnswerPacket& answer, const std::byte* payload,
            soft::Followup& followup);
  /// It is the QP's turn for room in `link`. False if the room ran out.
  bool take_turn(const Link& link, soft::Followup& followup);
  void note_alarm() { alarm_ = Time::max(); }
  void note_closed_link();

  /// The link on which an answer is awaited, or null.
  [[nodiscard]] Link* awaited_link() const { return has_started() ? link_.get() : nullptr; }

  bool held = false;

 private:
  /// What a call works with.
  struct Run {
    Run(soft::Qp& qp, soft::Followup& followup) : requester(qp, followup), followup(followup) {}

    soft::Requester requester;
    soft::Followup& followup;
    bool has_turn = false;
  };

  [[nodiscard]] bool has_started() const { return sent_ > 0 || sent_bytes_ > 0; }
  [[nodiscard]] bool is_connected() const { return qp_.actual_state() == IBV_QPS_RTS; }
  [[nodiscard]] const ibv_send_wr& oldest() const { return qp_.waiting_sends().front().request; }

  void advance(Run& run);
  [[nodiscard]] bool may_start(const ibv_send_wr& request);
  [[nodiscard]] bool may_send(const ibv_send_wr& request, std::uint64_t length, Run& run);
  void append_part(const ibv_send_wr& request, std::uint32_t length);

  void take_done(const AnswerPacket& answer, Run& run);
  void take_data(const AnswerPacket& answer, const std::byte* payload, Run& run);
  void take_refusal(const AnswerPacket& answer, Run& run);
  /// Starts a new round after `pause`, or fails with `cause` once that has lasted for `patience`.
  void back_off(ibv_wc_status cause, Duration patience, Duration pause, Run& run);
  void back_off_from_lost_peer(Run& run);
  void rewind();
  void succeed(Run& run);
  void fail(ibv_wc_status status, Run& run);
  void set_alarm(Time time);

  Wire& wire_;
  soft::Qp& qp_;
  const ibv_qp_attr& attributes_;
  std::shared_ptr<Link> link_;

  std::uint32_t sequence_ = 0;  ///< Of the oldest request.
  std::uint32_t round_ = 0;
  std::uint32_t sent_ = 0;                      ///< Whole requests, in this round.
  soft::Qp::WaitingSends::iterator last_sent_;  ///< Valid if there are any.
  std::uint32_t sent_bytes_ = 0;                ///< Of the next one.
  std::uint32_t fetched_bytes_ = 0;             ///< Of the oldest one.
  std::unique_ptr<std::deque<Time>> due_;       ///< With a delay, when each request may start.

  /// How many requests may be under way. A refusal shrinks it, so that little is sent in vain.
  std::uint64_t window_ = UINT32_MAX;
  bool waits_for_room_ = false;
  Time paused_until_ = Time::min();
  ibv_wc_status trouble_ = IBV_WC_SUCCESS;  ///< What the oldest request may yet fail with.
  Time give_up_at_ = Time::max();
  Time alarm_ = Time::max();
};

}  // namespace cqrt::sim
