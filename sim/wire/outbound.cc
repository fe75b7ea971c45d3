#include "sim/wire/outbound.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iterator>
#include <utility>

#include "sim/wire/parts.h"
#include "sim/wire/qp_attributes.h"
#include "sim/wire/wire.h"

namespace cqrt::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration for_ever = Duration::max();
constexpr Duration retry_pause = 5ms;
/// An adapter cannot tell a peer that is gone from a slow one, so it uses up all its retries, and
/// programs count on hearing of a disconnect first. This keeps that order without the long wait.
constexpr Duration patience_with_lost_peer = 500ms;

std::uint64_t length_of(const ibv_send_wr& request) {
  return soft::total_length(soft::buffers_of(request));
}

ibv_wc_status remote_failure(unsigned detail) {
  for (const auto status : {IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR}) {
    if (detail == status) return status;
  }
  return IBV_WC_BAD_RESP_ERR;
}

}  // namespace

void Outbound::connect(std::shared_ptr<Link> link) {
  if (wire_.delay > Duration::zero()) due_ = std::make_unique<std::deque<Time>>();
  if (link) link->qps.insert(qp_.qp_num);
  link_ = std::move(link);
}

void Outbound::reset() {
  if (link_) link_->qps.erase(qp_.qp_num);
  link_.reset();
  due_.reset();
  note_closed_link();
  trouble_ = IBV_WC_SUCCESS;
  give_up_at_ = Time::max();
}

void Outbound::note_closed_link() {
  rewind();
  waits_for_room_ = false;
  paused_until_ = Time::min();
}

void Outbound::advance(soft::Followup& followup) {
  Run run(qp_, followup);
  advance(run);
}

bool Outbound::take_turn(const Link& link, soft::Followup& followup) {
  if (link_.get() != &link || !std::exchange(waits_for_room_, false)) return true;
  Run run(qp_, followup);
  run.has_turn = true;
  advance(run);
  return !waits_for_room_;
}

void Outbound::advance(Run& run) {
  soft::Qp::WaitingSends& waiting = qp_.waiting_sends();
  if (!is_connected() || sent_ == waiting.size()) return;
  if (due_) due_->resize(waiting.size(), detail::deadline_after(Clock::now(), wire_.delay));
  if (paused_until_ != Time::min()) {
    if (Clock::now() < paused_until_) return set_alarm(paused_until_);
    paused_until_ = Time::min();
  }

  bool appended = false;
  bool one_sided = false;
  while (sent_ < waiting.size()) {
    const auto next = sent_ == 0 ? waiting.begin() : std::next(last_sent_);
    const std::uint64_t length = length_of(next->request);
    if (!may_send(next->request, length, run)) break;
    append_part(next->request, length);
    appended = true;
    one_sided = one_sided || !uses_receive(next->request.opcode);
    if (sent_bytes_ < length) continue;
    sent_bytes_ = 0;
    last_sent_ = next;
    ++sent_;
  }
  // The target of a one-sided request may be watching its memory, and not its CQ.
  if (appended) link_->flush(/*urgent=*/one_sided);
}

bool Outbound::may_start(const ibv_send_wr& request) {
  if (held || sent_ >= ((request.send_flags & IBV_SEND_FENCE) != 0 ? 1 : window_)) return false;
  if (!due_ || (*due_)[sent_] <= Clock::now()) return true;
  set_alarm((*due_)[sent_]);
  return false;
}

bool Outbound::may_send(const ibv_send_wr& request, std::uint64_t length, Run& run) {
  if (waits_for_room_ || (sent_bytes_ == 0 && !may_start(request))) return false;
  // For every part, since a region can be deregistered in between.
  ibv_wc_status status = run.requester.check(request, length);
  if (status == IBV_WC_SUCCESS && is_atomic(request.opcode) && length != sizeof(std::uint64_t)) {
    status = IBV_WC_LOC_LEN_ERR;
  }
  if (status != IBV_WC_SUCCESS) {
    if (sent_ == 0) fail(status, run);  // Otherwise those before it complete first.
    return false;
  }
  if (!link_ || !link_->is_open()) {
    back_off_from_lost_peer(run);
    return false;
  }
  const std::uint32_t size = payload_size(request.opcode, length, sent_bytes_);
  if ((run.has_turn || link_->waiting_qps.empty()) &&
      link_->out.has_room(footprint<RequestPacket>(size))) {
    return true;
  }
  link_->waiting_qps.push_back(qp_.qp_num);
  waits_for_room_ = true;
  return false;
}

void Outbound::append_part(const ibv_send_wr& request, std::uint32_t length) {
  const bool atomic = is_atomic(request.opcode);
  const RequestPacket packet{
      .size = payload_size(request.opcode, length, sent_bytes_),
      .to = attributes_.dest_qp_num,
      .from = qp_.qp_num,
      .sequence = sequence_ + sent_,
      .round = round_,
      .opcode = static_cast<std::uint16_t>(request.opcode),
      .solicited = static_cast<std::uint16_t>(request.send_flags & IBV_SEND_SOLICITED),
      .offset = sent_bytes_,
      .length = length,
      .immediate = request.imm_data,
      .key = atomic ? request.wr.atomic.rkey : request.wr.rdma.rkey,
      .address = atomic ? request.wr.atomic.remote_addr : request.wr.rdma.remote_addr};
  std::byte* const payload = link_->out.append(packet);
  if (atomic) {
    const AtomicOperands operands{request.wr.atomic.compare_add, request.wr.atomic.swap};
    std::memcpy(payload, &operands, sizeof operands);
  } else {
    gather(soft::buffers_of(request), sent_bytes_, packet.size, payload);
  }
  sent_bytes_ += part_size(length, sent_bytes_);
}

void Outbound::take(const Link& from, const AnswerPacket& answer, const std::byte* payload,
                    soft::Followup& followup) {
  if (link_.get() != &from || !is_connected()) return;
  Run run(qp_, followup);
  if (answer.answer == Answer::resume) {
    paused_until_ = Time::min();
  } else if (answer.round != round_ || !has_started()) {
    return;
  } else if (answer.answer == Answer::done) {
    take_done(answer, run);
  } else if (answer.sequence != sequence_) {
    fail(IBV_WC_BAD_RESP_ERR, run);
  } else if (answer.answer == Answer::data) {
    take_data(answer, payload, run);
  } else {
    take_refusal(answer, run);
  }
  advance(run);
}

void Outbound::take_done(const AnswerPacket& answer, Run& run) {
  if (answer.sequence - sequence_ >= sent_) return fail(IBV_WC_BAD_RESP_ERR, run);
  while (sequence_ != answer.sequence + 1) {
    if (soft::fetches(oldest())) return fail(IBV_WC_BAD_RESP_ERR, run);
    succeed(run);
  }
}

void Outbound::take_data(const AnswerPacket& answer, const std::byte* payload, Run& run) {
  const ibv_send_wr& request = oldest();
  const auto length = static_cast<std::uint32_t>(length_of(request));
  const bool was_asked_for = sent_ > 0 || answer.offset < sent_bytes_;
  if (!soft::fetches(request) || !was_asked_for || answer.offset != fetched_bytes_ ||
      answer.size != part_size(length, fetched_bytes_)) {
    return fail(IBV_WC_BAD_RESP_ERR, run);
  }
  const ibv_wc_status status = run.requester.check(request, length);
  if (status != IBV_WC_SUCCESS) return fail(status, run);
  scatter(payload, answer.size, soft::buffers_of(request), answer.offset);
  fetched_bytes_ += answer.size;
  if (fetched_bytes_ == length) succeed(run);
}

void Outbound::take_refusal(const AnswerPacket& answer, Run& run) {
  switch (answer.answer) {
    case Answer::no_receive:
      return back_off(IBV_WC_RNR_RETRY_EXC_ERR, rnr_retry_time(attributes_, answer.detail),
                      for_ever, run);
    case Answer::held:
      return back_off(IBV_WC_SUCCESS, for_ever, for_ever, run);
    case Answer::not_ready:
      return back_off(IBV_WC_RETRY_EXC_ERR, retry_time(attributes_), retry_pause, run);
    case Answer::gone:
      return back_off_from_lost_peer(run);
    default:
      return fail(remote_failure(answer.detail), run);
  }
}

void Outbound::back_off_from_lost_peer(Run& run) {
  if (!wire_.is_running()) return fail(IBV_WC_RETRY_EXC_ERR, run);
  back_off(IBV_WC_RETRY_EXC_ERR, std::min(retry_time(attributes_), patience_with_lost_peer),
           for_ever, run);
}

void Outbound::back_off(ibv_wc_status cause, Duration patience, Duration pause, Run& run) {
  const Time now = Clock::now();
  if (std::exchange(trouble_, cause) != cause) give_up_at_ = Time::max();
  give_up_at_ = std::min(give_up_at_, detail::deadline_after(now, patience));
  if (now >= give_up_at_) return fail(cause, run);
  rewind();
  window_ = 1;
  paused_until_ = std::min(detail::deadline_after(now, pause), give_up_at_);
  set_alarm(paused_until_);
}

void Outbound::rewind() {
  ++round_;
  sent_ = sent_bytes_ = fetched_bytes_ = 0;
}

void Outbound::succeed(Run& run) {
  run.requester.succeed(oldest(), length_of(oldest()));
  qp_.waiting_sends().pop_front();
  if (due_) due_->pop_front();
  ++sequence_;
  ++window_;
  --sent_;
  fetched_bytes_ = 0;
  trouble_ = IBV_WC_SUCCESS;
  give_up_at_ = Time::max();
}

void Outbound::fail(ibv_wc_status status, Run& run) {
  run.requester.fail(oldest(), status);
  qp_.waiting_sends().pop_front();
  rewind();
  run.followup.advance(qp_.qp_num);
}

void Outbound::set_alarm(Time time) {
  if (time >= alarm_) return;
  alarm_ = time;
  wire_.set_alarm(time, qp_);
}

}  // namespace cqrt::sim
