// QPs and SRQs.

#include <cqrt/sim.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <mutex>

#include "runtime/soft/control.h"
#include "runtime/soft/conventions.h"
#include "sim/fabric/guarded.h"
#include "sim/verbs/context.h"
#include "sim/wire/end.h"

namespace cqrt::sim {
namespace {

int create_extended_qp(const ibv_qp_init_attr_ex& wanted, ibv_qp*& qp) {
  const auto has = [&wanted](std::uint32_t field) { return (wanted.comp_mask & field) != 0; };
  const bool builds = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
  if (has(~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
            IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) ||
      (has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && wanted.create_flags != 0) ||
      (builds && (wanted.send_ops_flags & ~RequestBuilder::operations) != 0)) {
    return EOPNOTSUPP;
  }
  if (!has(IBV_QP_INIT_ATTR_PD) || wanted.pd == nullptr) return EINVAL;
  const ibv_qp_init_attr plain{wanted.qp_context, wanted.send_cq, wanted.recv_cq,   wanted.srq,
                               wanted.cap,        wanted.qp_type, wanted.sq_sig_all};
  if (const int error = soft::create_qp(wanted.pd, plain, qp)) return error;
  if (builds) End::of(qp).builder = std::make_unique<RequestBuilder>(soft::Qp::of(qp));
  return 0;
}

/// A change of a QP must not overtake the packets that an adapter would have taken by now.
template <typename Change>
int after_arrivals(ibv_qp* qp, const Change& change) {
  return soft::as_errno_value(guarded([&] {
    Context::of(qp->context).fabric_wire.catch_up(qp);
    return change();
  }));
}

}  // namespace

void add_qp_calls(verbs_context& calls) {
  calls.create_qp_ex = [](ibv_context* /*context*/, ibv_qp_init_attr_ex* attributes) {
    ibv_qp* qp = nullptr;
    return soft::as_pointer(guarded([&] { return create_extended_qp(*attributes, qp); }), qp);
  };
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  ibv_qp* qp = nullptr;
  return soft::as_pointer(guarded([&] { return soft::create_qp(pd, *attributes, qp); }), qp);
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return End::of(qp).builder ? soft::Qp::of(qp).as_extended() : nullptr;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) {
  return after_arrivals(qp, [=] { return soft::modify_qp(qp, *change, mask); });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  const std::lock_guard lock(Context::of(qp->context).control_mutex);
  *attributes = End::of(qp).attributes;
  if (const int error = soft::query_qp(qp, attributes->qp_state, attributes->cap)) {
    return soft::as_errno_value(error);
  }
  attributes->cur_qp_state = attributes->qp_state;
  if ((mask & IBV_QP_STATE) != 0) qp->state = attributes->qp_state;
  const int signals_all = soft::Qp::of(qp).is_signalled({}) ? 1 : 0;
  *initial = {qp->qp_context,  qp->send_cq, qp->recv_cq, qp->srq,
              attributes->cap, qp->qp_type, signals_all};
  return 0;
}

/// The bytes of a packet are copied in any order, apart from a write's last eight.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*opcode*/, std::uint32_t /*flags*/) {
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  return after_arrivals(qp, [qp] { return soft::destroy_qp(qp); });
}

void cqrt_sim_hold(ibv_qp* qp) { End::of(qp).set_held(true); }

void cqrt_sim_resume(ibv_qp* qp) { End::of(qp).set_held(false); }

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  ibv_srq* srq = nullptr;
  return soft::as_pointer(soft::create_srq(pd, *attributes, srq), srq);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* change, int mask) {
  if ((mask & ~IBV_SRQ_LIMIT) != 0) return soft::as_errno_value(EOPNOTSUPP);
  if (mask == 0) return 0;
  const bool fits = change->srq_limit <= soft::Srq::of(srq).receives.limits().max_wr;
  return soft::as_errno_value(fits ? soft::limit_srq(srq, change->srq_limit) : EINVAL);
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  soft::Srq& queue = soft::Srq::of(srq);
  const std::lock_guard lock(queue.receives.lock);
  *attributes = queue.receives.limits();
  attributes->srq_limit = queue.limit;
  return 0;
}

int ibv_destroy_srq(ibv_srq* srq) {
  return soft::as_errno_value(guarded([srq] { return soft::destroy_srq(srq); }));
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
