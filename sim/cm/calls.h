#pragma once

// What the files of rdma_* calls share. Each returns 0 or an errno value.

#include <rdma/rdma_cma.h>

#include <optional>

#include "sim/cm/manager.h"

namespace cqrt::sim {

/// Runs `call(id)` under the manager's mutex.
template <typename Call>
int with_id(rdma_cm_id* id, const Call& call) {
  return Manager::with(
      [&](Manager& /*manager*/, Manager::Lock& /*lock*/) { return call(Id::of(id)); });
}

/// Takes a QP from any state before RTR to RTS, with the id's own depths unless `chosen` has some.
int bring_up_qp(rdma_cm_id* id, const Handshake* chosen = nullptr);

/// Does nothing for an id without a QP.
int fail_qp(rdma_cm_id* id);

/// Acks the event that a synchronous id keeps.
void drop_kept_event(rdma_cm_id* id);

/// For a synchronous id whose call has begun, waits for the outcome. It returns as rdma_* calls do.
int conclude(rdma_cm_id* id, int error);

}  // namespace cqrt::sim
