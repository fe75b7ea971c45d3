#include "runtime/device/verbs.h"

#include "runtime/device/status.h"
#include "runtime/soft/channel.h"
#include "runtime/soft/control.h"
#include "runtime/soft/cq.h"
#include "runtime/soft/device.h"

namespace cqrt::detail {
namespace {

class SystemVerbs final : public Verbs {
 public:
  int query_device(ibv_context* context, ibv_device_attr& attributes) const override {
    return from_status(ibv_query_device(context, &attributes));
  }
  int create_comp_channel(ibv_context* context, ibv_comp_channel*& channel) const override {
    return from_pointer(ibv_create_comp_channel(context), channel);
  }
  int destroy_comp_channel(ibv_comp_channel* channel) const override {
    return from_status(ibv_destroy_comp_channel(channel));
  }
  int create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                int vector, ibv_cq*& cq) const override {
    return from_pointer(ibv_create_cq(context, depth, cq_context, channel, vector), cq);
  }
  int resize_cq(ibv_cq* cq, int depth) const override {
    return from_status(ibv_resize_cq(cq, depth));
  }
  int moderate_cq(ibv_cq* cq, std::uint16_t count, std::uint16_t period_us) const override {
    ibv_modify_cq_attr attributes{.attr_mask = IBV_CQ_ATTR_MODERATE,
                                  .moderate = {.cq_count = count, .cq_period = period_us}};
    return from_status(ibv_modify_cq(cq, &attributes));
  }
  int destroy_cq(ibv_cq* cq) const override { return from_status(ibv_destroy_cq(cq)); }
  int get_cq_event(ibv_comp_channel* channel, ibv_cq*& cq) const override {
    void* cq_context = nullptr;
    return from_status(ibv_get_cq_event(channel, &cq, &cq_context));
  }
  void ack_cq_events(ibv_cq* cq, unsigned count) const override { ibv_ack_cq_events(cq, count); }
  int modify_qp(ibv_qp* qp, ibv_qp_attr& attributes, int mask) const override {
    return from_status(ibv_modify_qp(qp, &attributes, mask));
  }
  int query_qp(ibv_qp* qp, ibv_qp_state& state, ibv_qp_cap& sizes) const override {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    const int error =
        from_status(ibv_query_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_CAP, &initial));
    state = attributes.qp_state;
    sizes = initial.cap;
    return error;
  }
  int get_async_event(ibv_context* context, ibv_async_event& event) const override {
    return from_status(ibv_get_async_event(context, &event));
  }
  void ack_async_event(ibv_async_event& event) const override { ibv_ack_async_event(&event); }
};

class SoftVerbs final : public Verbs {
 public:
  int query_device(ibv_context* context, ibv_device_attr& attributes) const override {
    return soft::query_device(context, attributes);
  }
  int create_comp_channel(ibv_context* context, ibv_comp_channel*& channel) const override {
    return soft::create_comp_channel(context, channel);
  }
  int destroy_comp_channel(ibv_comp_channel* channel) const override {
    return soft::destroy_comp_channel(channel);
  }
  int create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                int vector, ibv_cq*& cq) const override {
    return soft::create_cq(context, depth, cq_context, channel, vector, cq);
  }
  int resize_cq(ibv_cq* cq, int depth) const override { return soft::resize_cq(cq, depth); }
  int moderate_cq(ibv_cq* cq, std::uint16_t count, std::uint16_t period_us) const override {
    return soft::modify_cq(cq, count, period_us);
  }
  int destroy_cq(ibv_cq* cq) const override { return soft::destroy_cq(cq); }
  int get_cq_event(ibv_comp_channel* channel, ibv_cq*& cq) const override {
    return soft::Channel::of(channel).get(cq);
  }
  void ack_cq_events(ibv_cq* cq, unsigned count) const override { soft::Cq::of(cq).ack(count); }
  int modify_qp(ibv_qp* qp, ibv_qp_attr& attributes, int mask) const override {
    return soft::modify_qp(qp, attributes, mask);
  }
  int query_qp(ibv_qp* qp, ibv_qp_state& state, ibv_qp_cap& sizes) const override {
    return soft::query_qp(qp, state, sizes);
  }
  int get_async_event(ibv_context* context, ibv_async_event& event) const override {
    return soft::get_async_event(context, event);
  }
  // libibverbs' ack touches only the public structs.
  void ack_async_event(ibv_async_event& event) const override { ibv_ack_async_event(&event); }
};

constexpr SystemVerbs system_verbs;
constexpr SoftVerbs soft_verbs;

}  // namespace

const Verbs& Verbs::of(const ibv_context* context) {
  if (soft::is_soft(context)) return soft_verbs;
  return system_verbs;
}

}  // namespace cqrt::detail
