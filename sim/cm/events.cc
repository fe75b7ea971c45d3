#include "sim/cm/events.h"

#include <utility>

#include "sim/cm/id.h"

namespace cqrt::sim {

Event::Event(Id& owner, rdma_cm_event_type type, int status)
    : rdma_cm_event{.id = &owner,
                    .listen_id = nullptr,
                    .event = type,
                    .status = status,
                    .param = {}},
      owner(owner) {}

void Event::carry(const Handshake& sent) {
  handshake = sent;
  // What one end may start is what the other must be able to answer.
  param.conn = {.private_data = handshake.private_data.data(),
                .private_data_len = static_cast<std::uint8_t>(private_data_size(sent.step)),
                .responder_resources = sent.initiator_depth,
                .initiator_depth = sent.responder_resources,
                .flow_control = sent.flow_control,
                .retry_count = sent.retry_count,
                .rnr_retry_count = sent.rnr_retry_count,
                .srq = sent.srq,
                .qp_num = sent.qp_number};
}

void EventChannel::add(std::unique_ptr<Event> event) {
  ++events_.emplace_back(std::move(event))->owner.unread_events;
  tokens_.give(1);
}

std::unique_ptr<Event> EventChannel::take() {
  if (events_.empty()) return nullptr;
  std::unique_ptr<Event> event = std::move(events_.front());
  events_.pop_front();
  --event->owner.unread_events;
  return event;
}

void EventChannel::drop_callers() {
  for (const std::unique_ptr<Event>& event : events_) event->caller.reset();
}

EventChannel::Events EventChannel::withdraw(Id& owner) {
  Events withdrawn;
  for (auto event = events_.begin(); owner.unread_events > 0;) {
    if (&(*event)->owner != &owner) {
      ++event;
      continue;
    }
    withdrawn.push_back(std::move(*event));
    event = events_.erase(event);
    --owner.unread_events;
  }
  tokens_.withdraw(withdrawn.size());
  return withdrawn;
}

}  // namespace cqrt::sim
