#pragma once

// A QP's attributes, which only matter once its peer is across a wire.

#include <infiniband/verbs.h>

#include "runtime/base/clock.h"

namespace cqrt::sim {

/// Whether a modify has only attributes that belong to it, with values that sim0 has.
bool is_valid_change(ibv_qp_state from, const ibv_qp_attr& change, int mask);

void apply_change(const ibv_qp_attr& change, int mask, ibv_qp_attr& attributes);

/// Whether the address is that of sim0, by LID or by GID.
bool leads_to_port(const ibv_ah_attr& address);

/// How long a QP repeats a request that nobody answers.
detail::Duration retry_time(const ibv_qp_attr& attributes);

/// How long it repeats one that finds no receive, at a target with that min_rnr_timer.
detail::Duration rnr_retry_time(const ibv_qp_attr& attributes, unsigned timer);

}  // namespace cqrt::sim
