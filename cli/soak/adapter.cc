#include "cli/soak/adapter.h"

namespace cqrt::soak {

Adapter::Adapter(Runtime& runtime, const std::string& name, std::optional<unsigned> gid_index)
    : device_(runtime.open(name)), gid_index_(gid_index), confirms_srq_drains_(name == "soft") {
  if (name == "soft") soft_.emplace(device_.context());
  allocate_pd();
}

Adapter::Adapter(Runtime& runtime, const testing::SoftDevice& soft,
                 const testing::SoftOptions& options, Tally& tally)
    : soft_(soft), confirms_srq_drains_(options.last_wqe_event) {
  const auto check_port_event = [port = port_, &tally](const DeviceEvent& event) {
    if (event.port == 0) return;
    const bool down_is_next = port->heard++ % 2 == 0;
    if (event.type != (down_is_next ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE)) {
      tally.violation(Count::other_violations, "port events came out of order");
    }
  };
  device_ = runtime.attach(soft.context(), {.on_event = check_port_event, .read_events = true});
  allocate_pd();
}

void Adapter::allocate_pd() {
  pd_.reset(created(testing::alloc_pd(device_.context()), "ibv_alloc_pd"));
}

void Adapter::flap_port() {
  const std::lock_guard lock(port_->raising);
  for (const ibv_event_type type : {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}) {
    ++port_->raised;
    soft_->raise({.element = {.port_num = 1}, .event_type = type});
  }
}

}  // namespace cqrt::soak
