#include "sim/wire/inbound.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "sim/fabric/port.h"
#include "sim/wire/parts.h"

namespace cqrt::sim {
namespace {

/// Fewer than soft::Completions holds, so that none is published before its answer.
constexpr unsigned longest_run = 64;

ibv_sge range_of(const RequestPacket& packet) {
  return {.addr = packet.address, .length = packet.length, .lkey = packet.key};
}

ibv_send_wr request_of(const RequestPacket& packet) {
  ibv_send_wr request{};
  request.opcode = static_cast<ibv_wr_opcode>(packet.opcode);
  request.send_flags = packet.solicited != 0 ? IBV_SEND_SOLICITED : 0;
  request.imm_data = packet.immediate;
  return request;
}

AnswerPacket data_for(const RequestPacket& packet) {
  AnswerPacket answer = answer_to(packet, Answer::data);
  answer.size = part_size(packet.length, packet.offset);
  return answer;
}

/// Stores the next word of a write if that is aligned and whole, and returns its size or 0.
/// ThreadSanitizer must not see it, as with every copy.
template <typename Word>
[[gnu::no_sanitize_thread]] std::uint32_t store_word(const std::byte* from, std::uint64_t to,
                                                     std::uint32_t left) {
  Word word = 0;
  if (left < sizeof word || to % sizeof word != 0) return 0;
  std::memcpy(&word, from, sizeof word);
  // Release: pairs with the acquire of a program that watches this word.
  __atomic_store_n(soft::at_address<Word>(to), word, __ATOMIC_RELEASE);
  return sizeof word;
}

/// Programs watch the end of a write to see that all of it has landed, and then clear it. So the
/// end is stored last and only once, which memmove does not promise.
void write_in_order(const std::byte* from, std::uint64_t to, std::uint32_t size) {
  std::uint32_t done = size - std::min<std::uint32_t>(size, sizeof(std::uint64_t));
  soft::copy_bytes(address_of(from), to, done);
  while (done < size) {
    std::uint32_t stored = store_word<std::uint64_t>(from + done, to + done, size - done);
    if (stored == 0) stored = store_word<std::uint32_t>(from + done, to + done, size - done);
    if (stored == 0) stored = store_word<std::uint8_t>(from + done, to + done, size - done);
    done += stored;
  }
}

}  // namespace

std::byte* Inbound::Run::answer(const AnswerPacket& packet) {
  append_done();
  return link->out.append(packet);
}

void Inbound::Run::append_done() {
  if (done) link->out.append(*done);
  done.reset();
}

void Inbound::reset() {
  offset_ = 0;
  resume_peer();
}

void Inbound::resume_peer() {
  awaits_receive_ = false;
  if (const std::shared_ptr<Link> link = std::exchange(waiting_peer_, nullptr)) {
    AnswerPacket resume{};
    resume.to = attributes_.dest_qp_num;
    resume.answer = Answer::resume;
    link->volunteer(resume);
  }
}

void Inbound::take_run(const std::shared_ptr<Link>& link, soft::Followup& followup) {
  Run run{link, followup, {&qp_, attributes_.dest_qp_num, qp_.owner->regions, followup}};
  RequestPacket packet{};
  for (unsigned count = 0; count < longest_run; ++count) {
    const std::byte* const payload = link->in.peek(packet);
    if (payload == nullptr || packet.to != qp_.qp_num || !link->out.has_room(answer_room)) break;
    take(packet, payload, run);
    link->in.pop(packet);
  }
  // Before the completions, since a program may exit as soon as it has seen one.
  run.append_done();
  link->publish();
}

std::optional<Answer> Inbound::objection(const RequestPacket& packet) const {
  const ibv_qp_state state = qp_.actual_state();
  if (state == IBV_QPS_ERR) return Answer::gone;
  if (state != IBV_QPS_RTR && state != IBV_QPS_RTS) return Answer::not_ready;
  if (packet.from != attributes_.dest_qp_num) return Answer::gone;
  if (packet.sequence != sequence_ || packet.offset != offset_) return Answer::not_ready;
  return std::nullopt;
}

bool Inbound::is_well_formed(const RequestPacket& packet) const {
  if (offset_ > 0 && (packet.opcode != opcode_ || packet.length != length_)) return false;
  if (is_atomic(packet.opcode) && packet.length != sizeof(std::uint64_t)) return false;
  return packet.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD &&
         packet.length <= soft::max_message_length &&
         packet.size == payload_size(packet.opcode, packet.length, offset_);
}

void Inbound::take(const RequestPacket& packet, const std::byte* payload, Run& run) {
  if (const std::optional<Answer> refusal = objection(packet)) {
    run.answer(answer_to(packet, *refusal));
    return;
  }
  ibv_wc_status status = IBV_WC_REM_INV_REQ_ERR;
  if (!is_well_formed(packet)) {
    qp_.fail(IBV_EVENT_QP_REQ_ERR, run.followup);
  } else if (offset_ == 0 && !may_start(packet, run)) {
    return;
  } else {
    status = carry_out(packet, payload, run);
  }
  if (status != IBV_WC_SUCCESS) {
    run.answer(answer_to(packet, Answer::failed, status));
    return;
  }

  opcode_ = packet.opcode;
  length_ = packet.length;
  offset_ += part_size(length_, offset_);
  if (offset_ < length_) return;
  offset_ = 0;
  ++sequence_;
  if (packet.opcode < IBV_WR_RDMA_READ) run.done = answer_to(packet, Answer::done);
}

bool Inbound::may_start(const RequestPacket& packet, Run& run) {
  if (held) {
    run.answer(answer_to(packet, Answer::held));
  } else {
    if (!uses_receive(packet.opcode)) return true;
    soft::ReceiveQueue& receives = run.responder.lock_receives();
    if (!receives.empty()) return true;
    if (!std::exchange(awaits_receive_, true)) receives.await(qp_.qp_num);
    run.answer(answer_to(packet, Answer::no_receive, attributes_.min_rnr_timer));
  }
  waiting_peer_ = run.link;
  return false;
}

/// Each part is checked against the whole range, so a request that is out of bounds changes
/// nothing, and one whose region is deregistered meanwhile stops.
ibv_wc_status Inbound::carry_out(const RequestPacket& packet, const std::byte* payload, Run& run) {
  if (is_atomic(packet.opcode)) {
    AtomicOperands operands{};
    std::memcpy(&operands, payload, sizeof operands);
    ibv_send_wr request = request_of(packet);
    request.wr.atomic = {packet.address, operands.compare_add, operands.swap, packet.key};
    std::uint64_t before = 0;
    const ibv_wc_status status = run.responder.update_atomically(request, before);
    if (status == IBV_WC_SUCCESS) std::memcpy(run.answer(data_for(packet)), &before, sizeof before);
    return status;
  }
  const ibv_sge range = range_of(packet);
  if (packet.opcode == IBV_WR_RDMA_READ) {
    if (!run.responder.reach(range, IBV_ACCESS_REMOTE_READ)) return IBV_WC_REM_ACCESS_ERR;
    const AnswerPacket answer = data_for(packet);
    gather({&range, 1}, offset_, answer.size, run.answer(answer));
    return IBV_WC_SUCCESS;
  }
  if (!is_send(packet.opcode)) {
    if (!run.responder.reach(range, IBV_ACCESS_REMOTE_WRITE)) return IBV_WC_REM_ACCESS_ERR;
    write_in_order(payload, range.addr + offset_, packet.size);
  }
  return uses_receive(packet.opcode) ? deliver(packet, payload, run) : IBV_WC_SUCCESS;
}

ibv_wc_status Inbound::deliver(const RequestPacket& packet, const std::byte* payload, Run& run) {
  soft::Responder& responder = run.responder;
  responder.lock_receives();
  if (offset_ == 0) receive_ = responder.take_receive();
  responder.set_half_filled(nullptr);
  if (is_send(packet.opcode)) {
    const ibv_wc_status status = responder.admit(receive_, packet.length);
    if (status != IBV_WC_SUCCESS) return status;
    scatter(payload, packet.size, receive_.buffers, offset_);
  }
  if (offset_ + packet.size == packet.length) {
    responder.complete(receive_, request_of(packet), packet.length).slid = port_lid;
    return IBV_WC_SUCCESS;
  }
  if (offset_ == 0) {
    receive_buffers_.assign(receive_.buffers.begin(), receive_.buffers.end());
    receive_.buffers = receive_buffers_;
  }
  responder.set_half_filled(&receive_);
  return IBV_WC_SUCCESS;
}

}  // namespace cqrt::sim
