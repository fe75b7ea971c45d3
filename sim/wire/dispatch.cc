#include "sim/wire/dispatch.h"

#include <mutex>

namespace cqrt::sim {
namespace {

void take_answers(soft::Device& device, Link& link, soft::Followup& followup) {
  link.in.fetch();
  AnswerPacket answer{};
  while (const std::byte* payload = link.in.peek(answer)) {
    if (End* end = find_end(device, answer.to)) {
      const std::lock_guard lock(end->qp.send_lock());
      end->outbound.take(link, answer, payload, followup);
    }
    link.in.pop(answer);
  }
  link.flush();
}

void share_room(soft::Device& device, Link& link, soft::Followup& followup) {
  while (!link.waiting_qps.empty()) {
    End* const end = find_end(device, link.waiting_qps.front());
    link.waiting_qps.pop_front();
    if (end == nullptr) continue;
    const std::lock_guard lock(end->qp.send_lock());
    if (!end->outbound.take_turn(link, followup)) return;
  }
}

void take_requests(soft::Device& device, const std::shared_ptr<Link>& link,
                   soft::Followup& followup) {
  link->append_volunteered();
  link->in.fetch();
  RequestPacket request{};
  // A peer that keeps changing a header must not keep this here.
  for (std::size_t runs = Ring::capacity / cache_line; runs > 0; --runs) {
    if (link->in.peek(request) == nullptr || !link->out.has_room(Inbound::answer_room)) break;
    End* const end = find_end(device, request.to);
    if (end == nullptr) {
      link->out.append(answer_to(request, Answer::gone));
      link->in.pop(request);
      continue;
    }
    // So that a send completes before the reply to it arrives, as programs expect.
    take_awaited_answers(*end, followup);
    end->inbound.take_run(link, followup);
  }
  link->flush();
}

}  // namespace

End* find_end(const soft::Device& device, std::uint32_t qp_number) {
  soft::Qp* const qp = device.find_qp(qp_number);
  return qp != nullptr ? &End::of(qp) : nullptr;
}

void take_awaited_answers(End& end, soft::Followup& followup) {
  Link* const awaited = end.outbound.awaited_link();
  if (awaited != nullptr && awaited->is_open()) take_answers(*end.qp.owner, *awaited, followup);
}

void dispatch(soft::Device& device, const std::shared_ptr<Link>& link, soft::Followup& followup) {
  if (!link->is_open()) return;
  if (!link->block) return take_requests(device, link, followup);
  take_answers(device, *link, followup);
  share_room(device, *link, followup);
}

}  // namespace cqrt::sim
