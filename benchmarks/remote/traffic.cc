#include "benchmarks/remote/traffic.h"

#include <endian.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "benchmarks/workload/fields.h"

namespace cqrt::bench::remote {
namespace {

// A wr_id is a sequence number, a bit for "receive" and a lane. Sends number only the signalled.
constexpr unsigned sequence_shift = 16;
constexpr std::uint64_t receive_bit = 1U << 15U;
constexpr std::uint64_t lane_mask = receive_bit - 1;
constexpr std::uint64_t longest_receive_list = 64;

ibv_wr_opcode opcode_of(Operation operation) {
  constexpr std::array opcodes{IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                               IBV_WR_RDMA_READ};
  return opcodes.at(static_cast<std::size_t>(operation));
}

/// Never zero, which is what a buffer holds at first.
char payload_byte(unsigned qp, std::uint64_t offset) {
  return static_cast<char>((qp + offset) % 251 + 1);
}

/// The last byte of message `sequence` in a ping-pong of plain writes.
char mark_of(std::uint64_t sequence) { return static_cast<char>(sequence + 1); }

/// Some providers return the errno negated.
std::string reason_of(int error) { return std::generic_category().message(std::abs(error)); }

std::uint64_t address_of(const char* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

}  // namespace

Traffic::Traffic(const Spec& spec, Role role, std::function<void()> on_change)
    : spec_(spec),
      role_(role),
      slot_mask_(spec.slots() - 1),
      send_flags_(spec.size <= spec.inline_size ? IBV_SEND_INLINE : 0),
      receive_depth_(spec.receive_depth(role)),
      credit_size_(spec.uses_credits() ? spec.credit_size() : 0),
      on_change_(std::move(on_change)),
      send_list_(spec.post_list),
      send_buffers_(spec.post_list),
      receive_list_(longest_receive_list),
      receive_buffers_(longest_receive_list) {
  for (std::size_t index = 0; index < send_list_.size(); ++index) {
    send_list_[index].opcode = opcode_of(spec.operation);
    send_list_[index].sg_list = &send_buffers_[index];
    send_list_[index].num_sge = 1;
  }
  for (std::size_t index = 0; index < receive_list_.size(); ++index) {
    receive_list_[index].sg_list = &receive_buffers_[index];
    // Soft-iWARP refuses a receive with no buffer.
    receive_list_[index].num_sge = spec.operation == Operation::send || spec.iwarp ? 1 : 0;
  }
}

void Traffic::add(ibv_qp* qp, unsigned number, const ibv_mr& memory) {
  char* const outgoing = static_cast<char*>(memory.addr) + 2 * spec_.ring_bytes() * number;
  for (std::uint64_t offset = 0; offset < spec_.ring_bytes(); ++offset) {
    outgoing[offset] = payload_byte(number, offset);
  }
  lanes_.push_back({.qp = qp,
                    .number = number,
                    .tag = lanes_.size(),
                    .outgoing = outgoing,
                    .incoming = outgoing + spec_.ring_bytes(),
                    .next_signal = spec_.signal_interval});
  const ibv_sge blank{.addr = 0, .length = spec_.size, .lkey = memory.lkey};
  std::fill(send_buffers_.begin(), send_buffers_.end(), blank);
  std::fill(receive_buffers_.begin(), receive_buffers_.end(), blank);
}

void Traffic::prepare(Region peer) {
  active_ = faults_.failed == 0;
  for (ibv_send_wr& request : send_list_) request.wr.rdma.rkey = peer.key;
  for (Lane& lane : lanes_) {
    const std::uint64_t ring = 2 * lane.number + (spec_.operation == Operation::read ? 0 : 1);
    lane.remote = peer.address + ring * spec_.ring_bytes();
    if (role_ == Role::listener && spec_.ping_pong()) lane.limit = UINT64_MAX;
    post_receives(lane);
  }
}

void Traffic::start() {
  started_ = Clock::now();
  for (Lane& lane : lanes_) {
    lane.limit = spec_.iterations != 0 ? spec_.iterations : UINT64_MAX;
    post_sends(lane);
  }
}

void Traffic::wind_down() {
  for (Lane& lane : lanes_) {
    const bool last_was_signalled = lane.next_signal == lane.posted + spec_.signal_interval;
    lane.limit = last_was_signalled ? lane.posted : lane.next_signal;
    advance(lane);
  }
}

inline void Traffic::note(Lane& lane, const auto& completion) {
  const std::uint64_t number = wr_id_of(completion) >> sequence_shift;
  if ((wr_id_of(completion) & receive_bit) == 0) {
    if (!lane.sends.accept(number, IBV_WC_SUCCESS)) return;
    lane.confirmed = std::min((number + 1) * spec_.signal_interval, lane.posted);
    if (spec_.metric == Metric::latency && !spec_.ping_pong()) {
      latencies_.record(Clock::now() - lane.posted_at);
    }
    return;
  }
  if (!lane.receives.accept(number, IBV_WC_SUCCESS)) return;
  lane.arrived = number + 1;
  if (credit_size_ != 0 && role_ == Role::client) return;
  note_answer(lane);
  const bool as_sent = spec_.operation == Operation::send
                           ? byte_len_of(completion) == spec_.size
                           : be32toh(imm_data_of(completion)) == static_cast<std::uint32_t>(number);
  if (!as_sent) [[unlikely]] {
    fail("a message arrived with the wrong length or sequence number");
  }
}

inline void Traffic::note_answer(const Lane& lane) {
  if (role_ == Role::client) latencies_.record((Clock::now() - lane.posted_at) / 2);
}

inline void Traffic::handle_each(const auto& completions) {
  auto next = completions.begin();
  Lane* lane = &lanes_[wr_id_of(*next) & lane_mask];
  std::uint64_t count = 0;
  for (; next != completions.end(); ++next) {
    const auto& completion = *next;
    ++count;
    if (const std::uint64_t tag = wr_id_of(completion) & lane_mask; tag != lane->tag) {
      advance(*lane);
      lane = &lanes_[tag];
    }
    if (const ibv_wc_status status = status_of(completion); status != IBV_WC_SUCCESS) [[unlikely]] {
      completions_ += count;
      return fail(std::string("a completion failed: ") + ibv_wc_status_str(status));
    }
    note(*lane, completion);
  }
  completions_ += count;
  advance(*lane);
}

void Traffic::handle(Batch batch) {
  if (active_) handle_each(batch);
}

void Traffic::handle(Entries entries) {
  if (active_) return handle_each(entries);
  // Entries that are left unread would come back for ever.
  auto next = entries.begin();
  while (next != entries.end()) ++next;
}

void Traffic::look_at_memory() {
  if (!active_) return;
  for (Lane& lane : lanes_) {
    // Acquire: pairs with the device's write of the message, whose last byte lands last.
    const char last =
        std::atomic_ref(lane.incoming[spec_.size - 1]).load(std::memory_order_acquire);
    if (last != mark_of(lane.arrived)) continue;
    ++lane.arrived;
    note_answer(lane);
    advance(lane);
  }
}

void Traffic::advance(Lane& lane) {
  // The answer goes first, unless the peer's next message would find no receive.
  if (lane.receives_posted == lane.arrived || credit_size_ != 0) post_receives(lane);
  post_sends(lane);
  post_receives(lane);
  if (credit_size_ != 0 && role_ == Role::listener) post_credits(lane);
  if (role_ == Role::listener || lane.finished || busy(lane)) return;
  lane.finished = true;
  if (++finished_lanes_ < lanes_.size()) return;
  finished_ = Clock::now();
  on_change_();
}

bool Traffic::busy(const Lane& lane) const {
  if (lane.sends.next_in(0) < lane.signalled) return true;
  return role_ == Role::client &&
         (lane.posted < lane.limit || (spec_.ping_pong() && lane.arrived < lane.posted));
}

void Traffic::post_sends(Lane& lane) {
  std::uint64_t allowed = std::min(lane.limit, lane.confirmed + spec_.tx_depth);
  if (spec_.metric == Metric::latency) {
    const std::uint64_t answered = spec_.ping_pong() ? lane.arrived : lane.confirmed;
    allowed = std::min(allowed, answered + (role_ == Role::client ? 1 : 0));
  }
  if (credit_size_ != 0) allowed = std::min(allowed, spec_.rx_depth + lane.arrived * credit_size_);
  while (active_ && lane.posted < allowed) {
    const auto count = std::min<std::uint64_t>(spec_.post_list, lane.limit - lane.posted);
    if (lane.posted + count > allowed) return;
    post_list(lane, count);
  }
}

inline void Traffic::post_list(Lane& lane, std::uint64_t count) {
  const char* const ring = spec_.operation == Operation::read ? lane.incoming : lane.outgoing;
  if (spec_.watches_memory()) lane.outgoing[spec_.size - 1] = mark_of(lane.posted);
  for (std::uint64_t index = 0; index < count; ++index) {
    ibv_send_wr& request = send_list_[index];
    send_buffers_[index].addr = address_of(ring) + offset_of(lane.posted);
    request.wr.rdma.remote_addr = lane.remote + offset_of(lane.posted);
    request.imm_data = htobe32(static_cast<std::uint32_t>(lane.posted));
    request.wr_id = lane.signalled << sequence_shift | lane.tag;
    request.send_flags = send_flags_;
    request.next = index + 1 < count ? &request + 1 : nullptr;
    if (++lane.posted == lane.next_signal || lane.posted == lane.limit) {
      request.send_flags |= IBV_SEND_SIGNALED;
      lane.next_signal = lane.posted + spec_.signal_interval;
      ++lane.signalled;
    }
  }
  if (spec_.metric == Metric::latency && role_ == Role::client) lane.posted_at = Clock::now();
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(lane.qp, send_list_.data(), &refused)) [[unlikely]] {
    fail("ibv_post_send failed: " + reason_of(error));
  }
}

void Traffic::post_receives(Lane& lane) {
  if (receive_depth_ == 0) return;
  const std::uint64_t wanted = lane.arrived + receive_depth_;
  while (active_ && lane.receives_posted < wanted) {
    const std::uint64_t count = std::min(wanted - lane.receives_posted, longest_receive_list);
    for (std::uint64_t index = 0; index < count; ++index) {
      ibv_recv_wr& request = receive_list_[index];
      receive_buffers_[index].addr = address_of(lane.incoming) + offset_of(lane.receives_posted);
      request.wr_id = lane.receives_posted++ << sequence_shift | receive_bit | lane.tag;
      request.next = index + 1 < count ? &request + 1 : nullptr;
    }
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(lane.qp, receive_list_.data(), &refused)) [[unlikely]] {
      fail("ibv_post_recv failed: " + reason_of(error));
    }
  }
}

void Traffic::post_credits(Lane& lane) {
  const std::uint64_t allowed =
      std::min(lane.arrived / credit_size_, lane.sends.next_in(0) + Spec::max_credits);
  while (active_ && lane.signalled < allowed) {
    ibv_sge byte{address_of(lane.outgoing), 1, send_buffers_.front().lkey};
    ibv_send_wr credit{};
    credit.sg_list = &byte;
    credit.num_sge = 1;
    credit.wr_id = lane.signalled++ << sequence_shift | lane.tag;
    credit.opcode = IBV_WR_SEND;
    credit.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(lane.qp, &credit, &refused)) {
      fail("ibv_post_send of a credit failed: " + reason_of(error));
    }
  }
}

void Traffic::fail(const std::string& reason) {
  active_ = false;
  faults_.add({.failed = 1, .first_failure = reason});
  on_change_();
}

void Traffic::add_to(Tally& tally) const {
  for (const Lane& lane : lanes_) {
    tally.posted += lane.posted;
    tally.confirmed += lane.confirmed;
    tally.arrived += lane.arrived;
    tally.busy_qps += busy(lane) ? 1 : 0;
    tally.faults.add(lane.sends.faults(lane.signalled));
    tally.faults.add(lane.receives.faults(lane.receives.next_in(0)));
    if (role_ == Role::client && spec_.ping_pong() && lane.arrived < lane.posted) {
      ++tally.faults.lost;
    }
  }
  tally.completions += completions_;
  tally.faults.add(faults_);
  tally.first_post = std::min(tally.first_post, started_);
  tally.last_completion = std::max(tally.last_completion, finished_);
  tally.latencies.add(latencies_);
}

void Traffic::check_payload() {
  if (!active_) return;
  if (const std::string fault = payload_fault(); !fault.empty()) fail(fault);
}

std::string Traffic::payload_fault() const {
  if (!spec_.gets_data(role_)) return {};
  const std::uint64_t size = spec_.size - (spec_.watches_memory() ? 1 : 0);
  for (const Lane& lane : lanes_) {
    for (std::uint64_t offset = 0; offset < size; ++offset) {
      if (lane.incoming[offset] == payload_byte(lane.number, offset)) continue;
      return "QP " + std::to_string(lane.number) + " got the wrong data at byte " +
             std::to_string(offset);
    }
  }
  return {};
}

}  // namespace cqrt::bench::remote
