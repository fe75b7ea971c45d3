#include "runtime/soft/device.h"

#include <cerrno>
#include <climits>
#include <string_view>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/soft/channel.h"
#include "runtime/soft/cq.h"
#include "runtime/soft/followup.h"
#include "runtime/soft/ops.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {
namespace {

testing::SoftOptions with_static_name(testing::SoftOptions options, const Profile& profile) {
  options.provider = profile.options.provider;
  return options;
}

}  // namespace

Device::Device(const testing::SoftOptions& chosen)
    : ibv_context{},
      profile(find_profile(chosen.provider)),
      options(with_static_name(chosen, profile)) {
  if (options.vectors == 0 || options.vectors > INT_MAX || options.max_depth == 0 ||
      options.max_depth > INT_MAX) {
    throw detail::make_error(EINVAL, "device 'soft': vectors and max_depth must be from 1 to " +
                                         std::to_string(INT_MAX));
  }
  identity.node_type = IBV_NODE_CA;
  identity.transport_type = IBV_TRANSPORT_IB;
  std::string_view(device_name).copy(identity.name, sizeof identity.name - 1);
  device = &identity;
  cmd_fd = -1;
  async_fd = async_events.fd();
  num_comp_vectors = static_cast<int>(options.vectors);
  fill_ops(*this);
}

void Device::refuse_foreign_object() {
  throw detail::make_error(EINVAL,
                           "device 'soft': the CQ, QP or SRQ is null or belongs to another device");
}

Qp* Device::find_qp(std::uint32_t number) const {
  const auto found = qps.find(number);
  return found == qps.end() ? nullptr : found->second;
}

void Device::raise(const ibv_async_event& event) {
  if (fails_its_qp(event.event_type)) {
    Followup followup(*this);
    const std::lock_guard lock(control_mutex);
    return Qp::of(own(event.element.qp)).fail(event.event_type, followup);
  }
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return async_events.raise(event, &Cq::of(own(event.element.cq)).async_tally);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return async_events.raise(event, &Srq::of(own(event.element.srq)).async_tally);
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return Qp::of(own(event.element.qp)).raise(event.event_type);
    default:
      return async_events.raise(event, nullptr);
  }
}

void Device::kill() {
  const std::lock_guard lock(control_mutex);
  if (faults.dead()) return;
  faults.kill();
  for (Channel* channel : channels) channel->stay_ready();
  async_events.end();
}

void Device::set_hung(bool hangs) {
  Followup followup(*this);
  const std::lock_guard lock(control_mutex);
  if (faults.dead() || std::exchange(hung, hangs) == hangs) return;
  for (const auto& [number, qp] : qps) qp->set_hung(hangs, followup);
}

testing::SoftCounts Device::counts() {
  const std::lock_guard lock(control_mutex);
  testing::SoftCounts total = of_destroyed;
  for (Cq* cq : cqs) cq->add_counts(total);
  total.open_cqs = cqs.size();
  total.open_channels = channels.size();
  total.open_qps = qps.size();
  total.harmful_calls = harmful_calls;
  return total;
}

}  // namespace cqrt::soft
