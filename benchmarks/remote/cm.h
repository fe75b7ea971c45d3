#pragma once

// The parts of rdma_cm that both ends use. QPs are made apart from their ids, so that a whole
// Endpoint exists, or has been refused, before anything connects.

#include <rdma/rdma_cma.h>

#include <string>

#include "benchmarks/cm/channel.h"
#include "benchmarks/remote/spec.h"
#include "benchmarks/remote/wire.h"

namespace cqrt::bench::remote {

/// Why a connection failed or ended, if that is what the event says.
[[nodiscard]] std::string explain(const CmEvent& event);

[[nodiscard]] DeviceLimits device_limits(const rdma_cm_id& id);

/// A QP, and what it allows its peer.
struct QpTerms {
  ibv_qp* qp = nullptr;
  unsigned remote_access = 0;
  unsigned reads_in_flight = 0;
};

/// Takes the QP to RTS on the path of `id`, which has had a request or the response to one.
/// On iWARP it only readies the QP, and must come before the request or its acceptance.
void bring_up(rdma_cm_id& id, const QpTerms& terms);
void request_connection(rdma_cm_id& id, const QpTerms& terms, Greeting greeting);
/// After `bring_up`.
void accept_connection(rdma_cm_id& id, const QpTerms& terms);
void reject_connection(rdma_cm_id& id, const std::string& reason);

}  // namespace cqrt::bench::remote
