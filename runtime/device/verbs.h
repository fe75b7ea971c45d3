#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include "runtime/device/adapter_clock.h"

namespace cqrt::detail {

/// The control path of a device. libibverbs' own calls need its private state, so they cannot
/// serve the software device; the inline data-path calls can, and are not here.
///
/// Every call returns 0 or an errno value, whatever the convention of the call that it stands for.
/// Thread: as libibverbs.
struct Verbs {
  /// The calls that serve `context`. They hold no state, and live for ever.
  static const Verbs& of(const ibv_context* context);

  int (*query_device)(ibv_context* context, ibv_device_attr& attributes);
  int (*query_clock)(ibv_context* context, AdapterClock& clock);
  int (*read_clock)(ibv_context* context, std::uint64_t& ticks);

  int (*create_comp_channel)(ibv_context* context, ibv_comp_channel*& channel);
  int (*destroy_comp_channel)(ibv_comp_channel* channel);

  int (*create_cq)(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                   int vector, ibv_cq*& cq);
  int (*create_cq_ex)(ibv_context* context, const ibv_cq_init_attr_ex& attributes, ibv_cq_ex*& cq);
  int (*resize_cq)(ibv_cq* cq, int depth);
  /// Holds an event back for `count` completions or `period_us`. Most devices say EOPNOTSUPP.
  int (*moderate_cq)(ibv_cq* cq, std::uint16_t count, std::uint16_t period_us);
  /// Blocks while an event of the CQ is read but not acked.
  int (*destroy_cq)(ibv_cq* cq);
  int (*get_cq_event)(ibv_comp_channel* channel, ibv_cq*& cq);
  void (*ack_cq_events)(ibv_cq* cq, unsigned count);

  int (*reg_mr)(ibv_pd* pd, void* address, std::size_t length, unsigned access, ibv_mr*& mr);
  int (*dereg_mr)(ibv_mr* mr);

  int (*create_srq)(ibv_pd* pd, const ibv_srq_init_attr& attributes, ibv_srq*& srq);
  /// Asks for one IBV_EVENT_SRQ_LIMIT_REACHED, when fewer than `limit` receives are left.
  int (*limit_srq)(ibv_srq* srq, std::uint32_t limit);
  int (*destroy_srq)(ibv_srq* srq);

  int (*modify_qp)(ibv_qp* qp, const ibv_qp_attr& attributes, int mask);
  int (*query_qp)(ibv_qp* qp, ibv_qp_state& state, ibv_qp_cap& sizes);

  /// ibv_ack_async_event touches only the public structs, so it serves every device as it is.
  int (*get_async_event)(ibv_context* context, ibv_async_event& event);
};

/// Asks the device. False if that does not say.
bool is_in_error_state(ibv_qp* qp);

}  // namespace cqrt::detail
