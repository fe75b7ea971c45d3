#include "runtime/device/verbs.h"

#include "runtime/device/status.h"
#include "runtime/soft/channel.h"
#include "runtime/soft/control.h"
#include "runtime/soft/cq.h"
#include "runtime/soft/device.h"

namespace cqrt::detail {
namespace {

int query_qp(ibv_qp* qp, ibv_qp_state& state, ibv_qp_cap& sizes) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  const int error = from_status(ibv_query_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_CAP, &initial));
  state = attributes.qp_state;
  sizes = initial.cap;
  return error;
}

// clang-format off
constexpr Verbs system_verbs{
    .query_device = [](ibv_context* context, ibv_device_attr& attributes) {
      return from_status(ibv_query_device(context, &attributes));
    },
    .create_comp_channel = [](ibv_context* context, ibv_comp_channel*& channel) {
      return from_pointer(ibv_create_comp_channel(context), channel);
    },
    .destroy_comp_channel = [](ibv_comp_channel* channel) {
      return from_status(ibv_destroy_comp_channel(channel));
    },
    .create_cq = [](ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                    int vector, ibv_cq*& cq) {
      return from_pointer(ibv_create_cq(context, depth, cq_context, channel, vector), cq);
    },
    .resize_cq = [](ibv_cq* cq, int depth) { return from_status(ibv_resize_cq(cq, depth)); },
    .moderate_cq = [](ibv_cq* cq, std::uint16_t count, std::uint16_t period_us) {
      ibv_modify_cq_attr attributes{IBV_CQ_ATTR_MODERATE, {count, period_us}};
      return from_status(ibv_modify_cq(cq, &attributes));
    },
    .destroy_cq = [](ibv_cq* cq) { return from_status(ibv_destroy_cq(cq)); },
    .get_cq_event = [](ibv_comp_channel* channel, ibv_cq*& cq) {
      void* cq_context = nullptr;
      return from_status(ibv_get_cq_event(channel, &cq, &cq_context));
    },
    .ack_cq_events = ibv_ack_cq_events,
    .modify_qp = [](ibv_qp* qp, const ibv_qp_attr& attributes, int mask) {
      ibv_qp_attr writable = attributes;
      return from_status(ibv_modify_qp(qp, &writable, mask));
    },
    .query_qp = query_qp,
    .get_async_event = [](ibv_context* context, ibv_async_event& event) {
      return from_status(ibv_get_async_event(context, &event));
    },
};
// clang-format on

constexpr Verbs soft_verbs{
    .query_device = soft::query_device,
    .create_comp_channel = soft::create_comp_channel,
    .destroy_comp_channel = soft::destroy_comp_channel,
    .create_cq = soft::create_cq,
    .resize_cq = soft::resize_cq,
    .moderate_cq = soft::modify_cq,
    .destroy_cq = soft::destroy_cq,
    .get_cq_event = [](ibv_comp_channel* from,
                       ibv_cq*& cq) { return soft::Channel::of(from).get(cq); },
    .ack_cq_events = [](ibv_cq* cq, unsigned count) { soft::Cq::of(cq).ack(count); },
    .modify_qp = soft::modify_qp,
    .query_qp = soft::query_qp,
    .get_async_event = soft::get_async_event,
};

}  // namespace

const Verbs& Verbs::of(const ibv_context* context) {
  return soft::is_soft(context) ? soft_verbs : system_verbs;
}

}  // namespace cqrt::detail
