// CQs, their channels, and events of both kinds.

#include <infiniband/verbs.h>
#include <pthread.h>

#include <cerrno>
#include <cstdint>

#include "runtime/soft/channel.h"
#include "runtime/soft/control.h"
#include "runtime/soft/conventions.h"
#include "sim/fabric/guarded.h"
#include "sim/verbs/context.h"

namespace cqrt::sim {
namespace {

template <typename Handle>
void count_acks(Handle& handle, std::uint32_t& acked, unsigned count) {
  pthread_mutex_lock(&handle.mutex);
  acked += count;
  pthread_cond_broadcast(&handle.cond);
  pthread_mutex_unlock(&handle.mutex);
}

}  // namespace

void add_cq_calls(verbs_context& calls) {
  calls.create_cq_ex = [](ibv_context* context, ibv_cq_init_attr_ex* attributes) {
    ibv_cq_ex* cq = nullptr;
    const int error = soft::create_cq_ex(context, *attributes, cq);
    if (error == 0) Context::adopt(*cq);
    return soft::as_pointer(error, cq);
  };
  calls.modify_cq = [](ibv_cq* cq, ibv_modify_cq_attr* change) {
    if (change->attr_mask != IBV_CQ_ATTR_MODERATE) return EINVAL;
    return soft::modify_cq(cq, change->moderate.cq_count, change->moderate.cq_period);
  };
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  ibv_comp_channel* channel = nullptr;
  return soft::as_pointer(soft::create_comp_channel(context, channel), channel);
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return soft::as_errno_value(guarded([channel] { return soft::destroy_comp_channel(channel); }));
}

ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                      int vector) {
  ibv_cq* cq = nullptr;
  return soft::as_pointer(soft::create_cq(context, depth, cq_context, channel, vector, cq), cq);
}

int ibv_resize_cq(ibv_cq* cq, int depth) {
  return soft::as_errno_value(guarded([=] { return soft::resize_cq(cq, depth); }));
}

int ibv_destroy_cq(ibv_cq* cq) {
  return soft::as_errno_value(guarded([cq] { return soft::destroy_cq(cq); }));
}

/// Not guarded: programs cancel a thread that waits here.
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Context::of(channel->context).fabric_wire.expect_sleep();
  const int error = soft::Channel::of(channel).get(*cq);
  if (error == 0) *cq_context = (*cq)->cq_context;
  return soft::as_minus_one(error);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  count_acks(*cq, cq->comp_events_completed, count);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  // Programs close a context while a thread of theirs still waits here.
  const std::shared_ptr<soft::Device> device = Context::of(context).shared_from_this();
  return soft::as_minus_one(soft::get_async_event(context, *event));
}

void ibv_ack_async_event(ibv_async_event* event) {
  const auto& element = event->element;
  switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
      return count_acks(*element.cq, element.cq->async_events_completed, 1);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return count_acks(*element.srq, element.srq->events_completed, 1);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
      return count_acks(*element.qp, element.qp->events_completed, 1);
    default:
      return;
  }
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
