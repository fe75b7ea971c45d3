#pragma once

#include <infiniband/verbs.h>

#include <csignal>

#include "benchmarks/cm/fail.h"

namespace cqrt::bench {

/// An iWARP connection is a TCP connection, which only rdma_cm can make. The kernel then takes the
/// QP to RTS by itself.
inline bool is_iwarp(const ibv_context* context) {
  return context->device->transport_type == IBV_TRANSPORT_IWARP;
}

/// All that is left for the owner of an iWARP QP to do, before it connects or accepts.
inline void prepare_iwarp_qp(ibv_qp* qp, unsigned remote_access) {
  // Soft-iWARP writes to its socket inside ibv_post_send, and the peer may have closed that.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.qp_access_flags = remote_access;
  if (const int error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS)) {
    fail("ibv_modify_qp to INIT", error);
  }
}

}  // namespace cqrt::bench
