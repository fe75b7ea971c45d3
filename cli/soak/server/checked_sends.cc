#include "cli/soak/server/checked_sends.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

namespace cqrt::soak {
namespace {

constexpr std::uint32_t key_spoiler = 0x55;
constexpr unsigned longest_deadline_us = 4096;
/// With little room, each request waits for a wake-up, which is slow on a loaded machine.
constexpr std::chrono::milliseconds time_for_a_burst{50};
constexpr std::chrono::seconds time_for_a_silent_qp{1};

std::uint64_t address_of(const Payload& buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data());
}

bool stalls(Twist twist) {
  return twist == Twist::stall_until_deadline || twist == Twist::stall_until_linger;
}

bool may_silence_the_qp(Twist twist, const Adapter& adapter) {
  // The software device's profiles do not imitate this.
  return twist == Twist::bad_local_key && adapter.soft() == nullptr &&
         !adapter.allowances().reports_bad_local_keys;
}

}  // namespace

CheckedSends::CheckedSends(Side& side, bool with_messages, Dice dice)
    : side_(side),
      with_messages_(with_messages),
      region_(side.register_memory(tracks_.data(), sizeof(tracks_))) {
  for (Track& track : tracks_) {
    track.dice = Dice(dice.roll());
    for (Request& request : track.requests) {
      request.owner = this;
      request.from.fill(poison);
      request.to.fill(poison);
    }
  }
}

void CheckedSends::burst(unsigned count, Twist twist) {
  unfinished_.fetch_add(count, std::memory_order_relaxed);
  const auto start = [this, count, twist, ticket = side_.server.ticket()] {
    const Side::Scope scope(side_, /*own=*/false);
    unposted_ += count;
    burst_ends_ = Time::clock::now() + time_for_a_burst;
    if (twist != Twist::none) {
      twist_ = twist;
      before_twist_ = of(Lane::callbacks).dice.below(std::min(count, window));
    }
    refill();
  };
  if (side_.home->queue.post(start)) unfinished_.fetch_sub(count, std::memory_order_relaxed);
}

void CheckedSends::refill() {
  Track& track = of(Lane::callbacks);
  while (unposted_ != 0 && !track.requests.at(track.posted % window).outstanding) {
    const bool due = twist_ != Twist::none && before_twist_-- == 0;
    const bool accepted = post(Lane::callbacks, due ? std::exchange(twist_, {}) : Twist::none);
    const bool goes_on = twist_ != Twist::none || Time::clock::now() < burst_ends_;
    const unsigned spent = accepted && goes_on ? 1 : unposted_;
    unposted_ -= spent;
    unfinished_.fetch_sub(spent, std::memory_order_relaxed);
  }
}

bool CheckedSends::post(Lane lane, Twist twist) {
  Track& track = of(lane);
  Request& request = track.requests.at(track.posted % window);
  if (request.outstanding.load(std::memory_order_acquire)) return false;
  check_untouched(request);
  plan(request, lane, twist);
  const bool is_message = request.is_message();
  // Relaxed, so that only cqrt orders the post before the completion.
  request.outstanding.store(true, std::memory_order_relaxed);
  unfinished_.fetch_add(1, std::memory_order_relaxed);
  if (!submit(request, track.dice)) {
    request.from.fill(poison);
    request.outstanding.store(false, std::memory_order_relaxed);
    unfinished_.fetch_sub(1, std::memory_order_relaxed);
    return false;
  }
  ++track.posted;
  if (is_message) ++track.messages;
  side_.stage.tally.add(lane == Lane::callbacks ? Count::posts_in_callbacks
                                                : Count::posts_elsewhere);
  if (twist == Twist::stall_until_linger) {
    side_.shutdown(std::chrono::microseconds(track.dice.size_up_to(longest_deadline_us)));
  }
  return true;
}

void CheckedSends::plan(Request& request, Lane lane, Twist twist) {
  Track& track = of(lane);
  Dice& dice = track.dice;
  request.opcode = dice.pick({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ});
  if (stalls(twist) || (with_messages_ && twist <= Twist::near_deadline && dice.one_in(2))) {
    request.opcode = dice.one_in(4) ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND;
  }
  request.twist = twist;
  request.number = track.posted;
  request.stamp = Stamp::of(side_.id, lane, request.is_message() ? track.messages : track.posted);
  request.from = request.stamp.payload();
  request.deadline = dice.one_in(8) ? Time::clock::now() + std::chrono::hours(1) : Time::max();
  if (twist == Twist::near_deadline || twist == Twist::stall_until_deadline) {
    request.deadline =
        Time::clock::now() + std::chrono::microseconds(dice.size_up_to(longest_deadline_us));
  } else if (may_silence_the_qp(twist, side_.stage.adapter)) {
    request.deadline = Time::clock::now() + time_for_a_silent_qp;
  }

  if (twist == Twist::bad_opcode) side_.posted_bad_opcode = true;
  if (twist == Twist::bad_remote_key) ++side_.server.failed_qps;
  if (twist == Twist::near_deadline) {
    side_.health.add_risk();
  } else if (twist != Twist::none) {
    side_.health.doom();
  }
}

bool CheckedSends::submit(Request& request, Dice& dice) {
  const bool reads = request.opcode == IBV_WR_RDMA_READ;
  const std::uint32_t lkey =
      region_->lkey ^ (request.twist == Twist::bad_local_key ? key_spoiler : 0);
  const std::uint32_t rkey =
      region_->rkey ^ (request.twist == Twist::bad_remote_key ? key_spoiler : 0);
  const unsigned words = request.stamp.words();
  const unsigned pieces = dice.one_in(4) ? words : 1;
  const std::uint32_t length = words / pieces * sizeof(std::uint64_t);
  std::array<ibv_sge, most_buffers> buffers{};
  for (std::size_t piece = 0; piece < pieces; ++piece) {
    buffers.at(piece) = {address_of(reads ? request.to : request.from) + piece * length, length,
                         lkey};
  }

  ibv_send_wr work{};
  work.sg_list = buffers.data();
  work.num_sge = static_cast<int>(pieces);
  work.opcode = request.twist == Twist::bad_opcode ? IBV_WR_TSO : request.opcode;
  work.imm_data = request.stamp.immediate();
  work.wr.rdma = {address_of(reads ? request.from : request.to), rkey};
  if (dice.one_in(4)) work.send_flags |= IBV_SEND_SIGNALED;
  if (!reads && request.twist == Twist::none && dice.one_in(4)) work.send_flags |= IBV_SEND_INLINE;
  return side_.post(request, work, request.deadline);
}

void CheckedSends::complete(Request& request, const ibv_wc& completion) {
  const Side::Scope scope(side_, /*own=*/true);
  if (!request.outstanding.load(std::memory_order_relaxed)) {
    return side_.violation(Count::duplicated, "a send completed twice, or though it was refused");
  }
  Track& track = of(request.stamp.lane());
  const bool success = completion.status == IBV_WC_SUCCESS;
  // Those whose entry was lost complete only when the QP is gone.
  if (request.number != track.completed++ && !side_.home->shrunk) {
    side_.violation(Count::reordered, "a send completed out of its lane's order");
  }
  if (success && track.failed) {
    side_.violation(Count::wrong_statuses, "a send succeeded after an earlier one had failed");
  }
  if (!success && side_.lingers()) {
    side_.violation(Count::wrong_statuses, "shutdown did not let a send finish");
  }
  track.failed |= !success;
  if (success && request.is_message()) ++track.messages_sent;
  side_.judge_status(completion, request.deadline, request.twist == Twist::stall_until_deadline);
  judge_effect(request, success);
  judge_twist(request, completion);

  // The target of a write is the peer's, and a packet may still be on its way there.
  request.may_land_late |=
      !success && request.opcode != IBV_WR_RDMA_READ && side_.stage.adapter.soft() == nullptr;
  request.from.fill(poison);
  request.to.fill(poison);
  request.outstanding.store(false, std::memory_order_release);  // Pairs with the load in post().
  unfinished_.fetch_sub(1, std::memory_order_relaxed);
  refill();
  if (idle()) side_.stage.notify();
  side_.server.throw_if_asked();
}

/// A plain send's effect is its message, which Peer::finish accounts for.
void CheckedSends::judge_effect(const Request& request, bool success) const {
  if (request.from != request.stamp.payload()) {
    side_.violation(Count::touched_buffers, "the source of a request changed");
  }
  if (request.opcode == IBV_WR_SEND) return;
  if (success && request.to != request.from) {
    side_.violation(Count::wrong_statuses, "a read or write succeeded without its effect");
  }
  if (!success && !is_poisoned(request.to) && side_.knows_every_effect()) {
    side_.violation(Count::wrong_statuses, "a read or write had its effect, and failed");
  }
}

void CheckedSends::judge_twist(const Request& request, const ibv_wc& completion) const {
  const bool success = completion.status == IBV_WC_SUCCESS;
  if (request.twist == Twist::none) return;
  if (request.twist == Twist::near_deadline) {
    if (!success || Time::clock::now() >= request.deadline) return;
    side_.stage.tally.add(Count::deadlines_met);
    return side_.health.remove_risk();  // So the deadline must not close the endpoint later.
  }
  if (success) return side_.violation(Count::wrong_statuses, "an impossible request succeeded");
  if (stalls(request.twist)) return;

  ibv_wc_status expected = IBV_WC_GENERAL_ERR;
  if (request.twist == Twist::bad_local_key) expected = IBV_WC_LOC_PROT_ERR;
  if (request.twist == Twist::bad_remote_key) expected = IBV_WC_REM_ACCESS_ERR;
  if (completion.status == expected) {
    if (request.twist != Twist::bad_opcode) side_.stage.tally.add(Count::bad_keys);
  } else if (side_.health.has_one_reason() && side_.stage.adapter.soft() != nullptr) {
    side_.violation(Count::wrong_statuses, std::string("a bad request gave '") +
                                               ibv_wc_status_str(completion.status) +
                                               "', and not '" + ibv_wc_status_str(expected) + "'");
  }
}

void CheckedSends::check_untouched(const Request& request) const {
  if (is_poisoned(request.from) && (request.may_land_late || is_poisoned(request.to))) return;
  side_.violation(Count::touched_buffers, "a buffer changed after its request had completed");
}

void CheckedSends::finish() {
  for (const Track& track : tracks_) {
    for (const Request& request : track.requests) {
      if (request.outstanding) {
        side_.violation(Count::lost, "a send never completed");
      } else {
        check_untouched(request);
      }
    }
  }
  region_.reset();
}

}  // namespace cqrt::soak
