// An id's QP and SRQ, and the CQs that are made for it. These use only libibverbs' own calls.

#include <rdma/rdma_verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/soft/conventions.h"
#include "sim/cm/calls.h"

namespace cqrt::sim {
namespace {

int move_qp(rdma_cm_id* id, ibv_qp_state state, const Handshake* chosen) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  if (rdma_init_qp_attr(id, &attributes, &mask) != 0) return errno;
  if (chosen != nullptr) {
    attributes.max_dest_rd_atomic = chosen->responder_resources;
    attributes.max_rd_atomic = chosen->initiator_depth;
  }
  return ibv_modify_qp(id->qp, &attributes, mask);
}

/// Unless the program has given a CQ, sets `wanted` to the id's own, which it makes if need be.
int supply_cq(rdma_cm_id* id, std::uint32_t depth, ibv_cq*& wanted, ibv_cq*& own,
              ibv_comp_channel*& channel) {
  if (wanted != nullptr) return 0;
  if (own == nullptr && depth > 0) {
    channel = ibv_create_comp_channel(id->verbs);
    if (channel != nullptr) own = ibv_create_cq(id->verbs, static_cast<int>(depth), id, channel, 0);
    if (own == nullptr) return errno;
  }
  wanted = own;
  return 0;
}

/// A program may have put one object of its own in both places.
template <typename Object>
void destroy_both(Object*& first, Object*& second, int (*destroy)(Object*)) {
  if (first != nullptr && first != second) destroy(first);
  if (second != nullptr) destroy(second);
  first = second = nullptr;
}

int create_qp(rdma_cm_id* id, ibv_qp_init_attr_ex& wanted) {
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id->pd;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  if (id->qp != nullptr || wanted.pd == nullptr || wanted.pd->context != id->verbs) return EINVAL;
  if (wanted.srq == nullptr) wanted.srq = id->srq;

  int error =
      supply_cq(id, wanted.cap.max_send_wr, wanted.send_cq, id->send_cq, id->send_cq_channel);
  if (error == 0) {
    error = supply_cq(id, wanted.cap.max_recv_wr, wanted.recv_cq, id->recv_cq, id->recv_cq_channel);
  }
  if (error == 0) {
    id->qp = ibv_create_qp_ex(id->verbs, &wanted);
    error = id->qp != nullptr ? move_qp(id, IBV_QPS_INIT, nullptr) : errno;
  }
  if (error == 0) {
    id->pd = wanted.pd;
  } else {
    rdma_destroy_qp(id);
  }
  return error;
}

}  // namespace

int bring_up_qp(rdma_cm_id* id, const Handshake* chosen) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (const int error = move_qp(id, state, chosen)) return error;
  }
  return 0;
}

int fail_qp(rdma_cm_id* id) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  return id->qp != nullptr ? ibv_modify_qp(id->qp, &attributes, IBV_QP_STATE) : 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  return soft::as_minus_one(
      with_id(id, [=](const Id& self) { return self.describe_qp(*attributes, *mask); }));
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attributes) {
  return soft::as_minus_one(create_qp(id, *attributes));
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  ibv_qp_init_attr_ex extended{};
  constexpr std::size_t plain_part = offsetof(ibv_qp_init_attr_ex, comp_mask);
  std::memcpy(&extended, attributes, plain_part);
  extended.comp_mask = IBV_QP_INIT_ATTR_PD;
  extended.pd = pd;
  const int error = create_qp(id, extended);
  if (error == 0) std::memcpy(attributes, &extended, plain_part);
  return soft::as_minus_one(error);
}

void rdma_destroy_qp(rdma_cm_id* id) {
  if (id->qp != nullptr) ibv_destroy_qp(std::exchange(id->qp, nullptr));
  destroy_both(id->send_cq, id->recv_cq, ibv_destroy_cq);
  destroy_both(id->send_cq_channel, id->recv_cq_channel, ibv_destroy_comp_channel);
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attributes) {
  if (pd == nullptr) pd = id->pd;
  if (pd == nullptr || id->srq != nullptr) return soft::as_minus_one(EINVAL);
  id->srq = ibv_create_srq(pd, attributes);
  return id->srq != nullptr ? 0 : -1;
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attributes) {
  if ((attributes->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0) return soft::as_minus_one(EINVAL);
  if (attributes->srq_type != IBV_SRQT_BASIC) return soft::as_minus_one(EOPNOTSUPP);
  ibv_srq_init_attr plain{attributes->srq_context, attributes->attr};
  const bool has_pd = (attributes->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0;
  return rdma_create_srq(id, has_pd ? attributes->pd : nullptr, &plain);
}

void rdma_destroy_srq(rdma_cm_id* id) {
  if (id->srq != nullptr) ibv_destroy_srq(std::exchange(id->srq, nullptr));
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
