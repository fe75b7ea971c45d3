// What an episode does with its endpoints. Its other steps are in episode.cc.

#include "cli/soak/episode.h"

namespace cqrt::soak {

void Episode::add_endpoints() {
  endpoints_ = std::make_unique<EndpointQueue>(shared_stage(), Dice(dice_.roll()));
  for (unsigned count = 1 + dice_.below(3); count != 0; --count) endpoints_->add_endpoint();
}

/// Prefers those that are open.
CheckedEndpoint& Episode::any_endpoint() {
  std::vector<CheckedEndpoint*> all = endpoints_->endpoints();
  CheckedEndpoint& newest = *all.back();
  CheckedEndpoint& chosen = *all.at(dice_.below(all.size()));
  return chosen.healthy() ? chosen : newest;
}

bool Episode::fail_endpoint() {
  CheckedEndpoint& endpoint = any_endpoint();
  const bool by_event = stage_.adapter.soft() != nullptr && !dice_.one_in(3);
  if (!endpoint.healthy()) return false;
  ++endpoints_->errors.failed_qps;
  if (!(by_event ? endpoint.fail_by_event() : endpoint.fail_by_bad_write())) return false;
  stage_.note(Fault::failed_qp);
  return true;
}

void Episode::replace_endpoint() {
  any_endpoint().close();
  if (!hung_ && !dice_.one_in(4)) await_endpoints();
}

void Episode::await_endpoints() {
  if (await("waiting for endpoints", [this] { return endpoints_->at_rest(); })) return;
  for (const CheckedEndpoint* const endpoint : endpoints_->endpoints()) {
    if (endpoint->at_rest()) continue;
    if (endpoint->healthy()) {
      endpoint->violation(Count::lost, "its operations are stranded");
    } else {
      endpoint->violation(Count::uncontained, "it stayed open after a close or a fault");
    }
  }
}

void Episode::close_endpoints(bool patiently) {
  if (!dice_.one_in(4) || !setting_.may_hang_for_long) resume();
  if (patiently && !hung_) {
    await_endpoints();
    // One that an old QP's event or entry has begun to close refuses this.
    for (CheckedEndpoint* const endpoint : endpoints_->endpoints()) endpoint->write(1);
    await_endpoints();
  }
  endpoints_->close();
  setting_.pulse.beat("waiting for the endpoints' queue to close");
  stage_.wait_until([this] { return endpoints_->closed(); });
}

}  // namespace cqrt::soak
