#include "sim/wire/end.h"

#include <cerrno>
#include <mutex>

#include "sim/wire/qp_attributes.h"
#include "sim/wire/wire.h"

namespace cqrt::sim {

int End::modify(const ibv_qp_attr& change, int mask) {
  if (!is_valid_change(qp.actual_state(), change, mask)) return EINVAL;
  ibv_qp_attr changed = attributes;
  apply_change(change, mask, changed);
  if ((mask & IBV_QP_DEST_QPN) != 0) {
    outbound.connect(leads_to_port(changed.ah_attr) ? wire_.link_to(changed.dest_qp_num) : nullptr);
    inbound.start_at(changed.rq_psn);
  }
  if ((mask & IBV_QP_SQ_PSN) != 0) outbound.start_at(changed.sq_psn);
  attributes = changed;
  return 0;
}

void End::advance(soft::Followup& followup) {
  inbound.resume_peer();
  outbound.advance(followup);
}

void End::reset() {
  outbound.reset();
  inbound.reset();
  attributes = {};
}

void End::send_posted() {
  soft::Followup followup(*qp.owner);
  const std::lock_guard device(qp.owner->control_mutex);
  const std::lock_guard sends(qp.send_lock());
  outbound.advance(followup);
}

void End::set_held(bool held) {
  soft::Followup followup(*qp.owner);
  const std::lock_guard lock(qp.owner->control_mutex);
  outbound.held = inbound.held = held;
  if (!held) followup.advance(qp.qp_num);
}

}  // namespace cqrt::sim
