#include "cli/soak/adapter.h"

#include <utility>

#include "runtime/device/provider.h"

namespace cqrt::soak {

Adapter::Adapter(Runtime& runtime, const std::string& name, std::optional<unsigned> gid_index,
                 Tally& tally)
    : device_(runtime.open(name, name == "soft" ? checking_port_events(tally) : DeviceOptions{})),
      gid_index_(gid_index),
      allowances_(Allowances::of(detail::Provider::of(device_.context()).name)),
      confirms_srq_drains_(name == "soft") {
  if (name == "soft") soft_.emplace(device_.context());
  allocate_pd();
}

Adapter::Adapter(Runtime& runtime, const testing::SoftOptions& options, Tally& tally,
                 std::optional<Dice> delays)
    : soft_(options),
      allowances_(Allowances::of(options.provider)),
      confirms_srq_drains_(options.last_wqe_event && allowances_.always_ends_srq_drains),
      reuses_qp_numbers_(options.reuse_qp_numbers) {
  DeviceOptions device_options = checking_port_events(tally);
  device_options.read_events = !delays;
  device_ = runtime.attach(soft_->context(), std::move(device_options));
  if (delays) forwarder_ = std::make_unique<EventForwarder>(device_, tally, *delays);
  allocate_pd();
}

DeviceOptions Adapter::checking_port_events(Tally& tally) const {
  return {.on_event = [port = port_, &tally](const DeviceEvent& event) {
    if (event.port == 0) return;
    const std::lock_guard lock(port->mutex);
    const bool down_is_next = port->heard++ % 2 == 0;
    if (event.type != (down_is_next ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE)) {
      tally.violation(Count::other_violations, "port events came out of order");
    }
    port->changed.notify_all();
  }};
}

void Adapter::allocate_pd() {
  pd_.reset(created(testing::alloc_pd(device_.context()), "ibv_alloc_pd"));
}

void Adapter::flap_port() {
  const std::lock_guard lock(port_->mutex);
  for (const ibv_event_type type : {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}) {
    ++port_->raised;
    soft_->raise({.element = {.port_num = 1}, .event_type = type});
  }
}

void Adapter::await_port_events() const {
  std::unique_lock lock(port_->mutex);
  port_->changed.wait(lock, [this] { return port_->heard == port_->raised; });
}

}  // namespace cqrt::soak
