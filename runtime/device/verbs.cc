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

int query_clock(ibv_context* context, AdapterClock& clock) {
  ibv_device_attr_ex attributes{};
  const int error = from_status(ibv_query_device_ex(context, nullptr, &attributes));
  clock = {.khz = attributes.hca_core_clock, .mask = attributes.completion_timestamp_mask};
  return error;
}

int read_clock(ibv_context* context, std::uint64_t& ticks) {
  ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK, .raw_clock = {}};
  const int error = from_status(ibv_query_rt_values_ex(context, &values));
  ticks = values.raw_clock.tv_nsec;  // Providers put the whole count there.
  return error;
}

// clang-format off
constexpr Verbs system_verbs{
    .query_device = [](ibv_context* context, ibv_device_attr& attributes) {
      return from_status(ibv_query_device(context, &attributes));
    },
    .query_clock = query_clock,
    .read_clock = read_clock,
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
    .create_cq_ex = [](ibv_context* context, const ibv_cq_init_attr_ex& attributes, ibv_cq_ex*& cq) {
      ibv_cq_init_attr_ex writable = attributes;
      return from_pointer(ibv_create_cq_ex(context, &writable), cq);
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
    .reg_mr = [](ibv_pd* pd, void* address, std::size_t length, unsigned access, ibv_mr*& mr) {
      return from_pointer(ibv_reg_mr(pd, address, length, access), mr);
    },
    .dereg_mr = [](ibv_mr* mr) { return from_status(ibv_dereg_mr(mr)); },
    .create_srq = [](ibv_pd* pd, const ibv_srq_init_attr& attributes, ibv_srq*& srq) {
      ibv_srq_init_attr writable = attributes;
      return from_pointer(ibv_create_srq(pd, &writable), srq);
    },
    .limit_srq = [](ibv_srq* srq, std::uint32_t limit) {
      ibv_srq_attr attributes{.max_wr = 0, .max_sge = 0, .srq_limit = limit};
      return from_status(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT));
    },
    .destroy_srq = [](ibv_srq* srq) { return from_status(ibv_destroy_srq(srq)); },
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
    .query_clock =
        [](ibv_context* context, AdapterClock& clock) {
          const bool has_one = soft::Device::of(context).profile.timestamps;
          clock = has_one ? AdapterClock{soft::clock_khz, UINT64_MAX} : AdapterClock{};
          return 0;
        },
    .read_clock =
        [](ibv_context* /*context*/, std::uint64_t& ticks) {
          ticks = soft::clock_ticks();
          return 0;
        },
    .create_comp_channel = soft::create_comp_channel,
    .destroy_comp_channel = soft::destroy_comp_channel,
    .create_cq = soft::create_cq,
    .create_cq_ex = soft::create_cq_ex,
    .resize_cq = soft::resize_cq,
    .moderate_cq = soft::modify_cq,
    .destroy_cq = soft::destroy_cq,
    .get_cq_event = [](ibv_comp_channel* from,
                       ibv_cq*& cq) { return soft::Channel::of(from).get(cq); },
    .ack_cq_events = [](ibv_cq* cq, unsigned count) { soft::Cq::of(cq).ack(count); },
    .reg_mr = soft::reg_mr,
    .dereg_mr = soft::dereg_mr,
    .create_srq = soft::create_srq,
    .limit_srq = soft::limit_srq,
    .destroy_srq = soft::destroy_srq,
    .modify_qp = soft::modify_qp,
    .query_qp = soft::query_qp,
    .get_async_event = soft::get_async_event,
};

}  // namespace

const Verbs& Verbs::of(const ibv_context* context) {
  return soft::is_soft(context) ? soft_verbs : system_verbs;
}

bool is_in_error_state(ibv_qp* qp) {
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  return Verbs::of(qp->context).query_qp(qp, state, sizes) == 0 && state == IBV_QPS_ERR;
}

}  // namespace cqrt::detail
