// Channels, and the reading of events.

#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "runtime/soft/conventions.h"
#include "sim/cm/calls.h"

namespace cqrt::sim {
namespace {

/// librdmacm moves an id's QP on as the event is read.
void follow_with_qp(rdma_cm_event& event) {
  if (event.event == RDMA_CM_EVENT_REJECTED) fail_qp(event.id);
  if (event.event != RDMA_CM_EVENT_CONNECT_RESPONSE || event.id->qp == nullptr) return;
  int error = bring_up_qp(event.id);
  if (error == 0) error = with_id(event.id, [](Id& id) { return id.establish(); });
  event.event = error == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
  event.status = -error;
  if (error == 0) return;
  fail_qp(event.id);
  with_id(event.id, [](Id& id) {
    id.give_up();
    return 0;
  });
}

}  // namespace

void drop_kept_event(rdma_cm_id* id) {
  if (id->event != nullptr) rdma_ack_cm_event(std::exchange(id->event, nullptr));
}

int conclude(rdma_cm_id* id, int error) {
  if (error != 0 || !Id::of(id).synchronous) return soft::as_minus_one(error);
  drop_kept_event(id);
  if (rdma_get_cm_event(id->channel, &id->event) != 0) return -1;
  const bool rejected = id->event->event == RDMA_CM_EVENT_REJECTED;
  return soft::as_minus_one(rejected ? ECONNREFUSED : std::abs(id->event->status));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  rdma_event_channel* channel = nullptr;
  const int error = Manager::with([&](Manager& manager, Manager::Lock& /*lock*/) {
    channel = &manager.create_channel();
    return 0;
  });
  return soft::as_pointer(error, channel);
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  Manager::with([channel](Manager& manager, Manager::Lock& /*lock*/) {
    manager.destroy_channel(channel);
    return 0;
  });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  if (event == nullptr) return soft::as_minus_one(EINVAL);
  std::shared_ptr<EventChannel> events;
  int error = Manager::with([&](Manager& manager, Manager::Lock& /*lock*/) {
    events = manager.find_channel(channel);
    return 0;
  });
  // Programs such as rping destroy a channel that a thread of theirs keeps reading. That thread
  // sleeps for good, as it would have if it had got here first.
  while (error == 0 && !events) pause();

  rdma_cm_event* taken = nullptr;
  while (error == 0 && taken == nullptr) {
    error = events->take_token();  // Not guarded: programs cancel a thread that waits here.
    if (error != 0) break;
    error = Manager::with([&](Manager& manager, Manager::Lock& /*lock*/) {
      taken = manager.take_event(*events);
      return 0;
    });
  }
  if (error != 0) return soft::as_minus_one(error);
  follow_with_qp(*taken);
  *event = taken;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  return soft::as_minus_one(Manager::with([event](Manager& manager, Manager::Lock& /*lock*/) {
    if (event == nullptr) return EINVAL;
    manager.ack_event(static_cast<Event*>(event));
    return 0;
  }));
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  if (Id::of(id).synchronous && channel == nullptr) return soft::as_minus_one(EINVAL);
  drop_kept_event(id);
  return soft::as_minus_one(Manager::with([=](Manager& manager, Manager::Lock& lock) {
    manager.move_id(Id::of(id), manager.find_channel(channel));
    manager.await_acks(Id::of(id), lock);
    return 0;
  }));
}

const char* rdma_event_str(rdma_cm_event_type type) {
  static constexpr std::array names{
      "RDMA_CM_EVENT_ADDR_RESOLVED",   "RDMA_CM_EVENT_ADDR_ERROR",
      "RDMA_CM_EVENT_ROUTE_RESOLVED",  "RDMA_CM_EVENT_ROUTE_ERROR",
      "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR",   "RDMA_CM_EVENT_UNREACHABLE",
      "RDMA_CM_EVENT_REJECTED",        "RDMA_CM_EVENT_ESTABLISHED",
      "RDMA_CM_EVENT_DISCONNECTED",    "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN",  "RDMA_CM_EVENT_MULTICAST_ERROR",
      "RDMA_CM_EVENT_ADDR_CHANGE",     "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  return static_cast<std::size_t>(type) < names.size() ? names[type] : "UNKNOWN EVENT";
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
