#pragma once

#include <cqrt/operation.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "cli/soak/dice.h"
#include "cli/soak/server/payload.h"
#include "cli/soak/server/side.h"

namespace cqrt::soak {

/// What is odd about one request of a burst.
enum class Twist : std::uint8_t {
  none,
  near_deadline,  ///< It may or may not be met.
  bad_local_key,
  bad_remote_key,
  bad_opcode,  ///< The device refuses it, having taken the part of the chain before it.
  // A message to a partner that posts no receives, and what ends the wait.
  stall_until_deadline,
  stall_until_linger,
};

/// An endpoint's sends, reads and writes, and the reference for them: each completes once, in the
/// order of its lane and with its true status, and its buffers are then left alone.
///
/// Thread: each lane has one at a time. The lanes share no lock, so their posts really race.
class CheckedSends {
 public:
  static constexpr unsigned most_inline_bytes = sizeof(Payload);
  static constexpr unsigned most_buffers = Payload().size();

  /// Throws if the device refuses.
  CheckedSends(Side& side, bool with_messages, Dice dice);

  /// Posts one request. Returns false if the lane is full or the endpoint refuses.
  bool post(Lane lane, Twist twist = Twist::none);
  /// Has the queue's callbacks post up to `count` more, with `twist` among the first. Any thread.
  void burst(unsigned count, Twist twist = Twist::none);

  [[nodiscard]] bool idle() const { return unfinished_.load(std::memory_order_relaxed) == 0; }
  [[nodiscard]] std::uint32_t messages_accepted(Lane lane) const { return of(lane).messages; }
  [[nodiscard]] std::uint32_t messages_sent(Lane lane) const { return of(lane).messages_sent; }
  /// For when the stage has settled.
  void finish();

 private:
  static constexpr unsigned window = 24;  // Longer than a chain.

  struct Request final : Operation {
    void on_complete(const ibv_wc& completion) override { owner->complete(*this, completion); }
    [[nodiscard]] bool is_message() const {
      return opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }

    CheckedSends* owner = nullptr;
    std::atomic<bool> outstanding = false;
    std::uint32_t number = 0;
    Stamp stamp;
    ibv_wr_opcode opcode = IBV_WR_SEND;
    Twist twist = Twist::none;
    Time deadline;
    bool may_land_late = false;
    // The partner shares the PD, so either of the two can be the remote one.
    Payload from{};
    Payload to{};
  };

  struct Track {
    // The poster's.
    Dice dice{0};
    std::uint32_t posted = 0;
    std::uint32_t messages = 0;
    // The callbacks'.
    std::uint32_t completed = 0;
    bool failed = false;
    std::atomic<std::uint32_t> messages_sent = 0;

    std::array<Request, window> requests;
  };

  [[nodiscard]] const Track& of(Lane lane) const { return tracks_.at(static_cast<unsigned>(lane)); }
  Track& of(Lane lane) { return tracks_.at(static_cast<unsigned>(lane)); }
  void plan(Request& request, Lane lane, Twist twist);
  bool submit(Request& request, Dice& dice);
  void refill();
  void complete(Request& request, const ibv_wc& completion);
  void judge_effect(const Request& request, bool success) const;
  void judge_twist(const Request& request, const ibv_wc& completion) const;
  void check_untouched(const Request& request) const;

  Side& side_;
  const bool with_messages_;
  std::array<Track, lane_count> tracks_;
  Region region_;
  std::atomic<unsigned> unfinished_ = 0;  // Asked for, or outstanding.
  // The callbacks'.
  unsigned unposted_ = 0;
  Time burst_ends_;
  unsigned before_twist_ = 0;
  Twist twist_ = Twist::none;
};

}  // namespace cqrt::soak
