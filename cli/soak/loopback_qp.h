#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "cli/soak/adapter.h"

namespace cqrt::soak {

using OwnedQp = std::unique_ptr<ibv_qp, int (*)(ibv_qp*)>;

/// An RC QP on one CQ that is connected to itself, with room for `window` requests in each work
/// queue. Throws if the device refuses.
inline OwnedQp make_loopback_qp(const Adapter& adapter, ibv_cq* cq, unsigned window) {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = cq;
  attributes.cap = {window, window, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  OwnedQp qp(created(testing::create_qp(adapter.pd(), &attributes), "ibv_create_qp"),
             testing::destroy_qp);
  adapter.connect(qp.get(), qp.get());
  return qp;
}

}  // namespace cqrt::soak
