#include "runtime/device/last_wqe_records.h"

#include <pthread.h>

namespace cqrt::detail {
namespace {

/// For hosts that never retire. A record that is dropped costs a time-out, never a false "safe".
constexpr std::size_t most_records = 1U << 18U;

std::uint32_t acked_events(ibv_qp* qp) {
  pthread_mutex_lock(&qp->mutex);
  const std::uint32_t count = qp->events_completed;
  pthread_mutex_unlock(&qp->mutex);
  return count;
}

}  // namespace

void LastWqeRecords::note(ibv_qp* qp, ibv_event_type type) {
  const Record now{.qp_num = qp->qp_num, .events_before = acked_events(qp)};
  const std::lock_guard lock(mutex_);
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    if (records_.size() >= most_records) records_.erase(records_.begin());
    records_.insert_or_assign(qp, now);
    return;
  }
  const auto found = records_.find(qp);
  if (found != records_.end() && now.events_before <= found->second.events_before) {
    records_.erase(found);  // It was an earlier QP's.
  }
}

bool LastWqeRecords::reached(ibv_qp* qp) const {
  const std::uint32_t events = acked_events(qp);
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(qp);
  return found != records_.end() && found->second.qp_num == qp->qp_num &&
         events > found->second.events_before;
}

void LastWqeRecords::forget(ibv_qp* qp) {
  const std::lock_guard lock(mutex_);
  records_.erase(qp);
}

}  // namespace cqrt::detail
