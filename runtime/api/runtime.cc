// Runtime and Device, as <cqrt/runtime.h> and <cqrt/device.h> declare them.

#include <cqrt/runtime.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "runtime/api/runtime_state.h"
#include "runtime/base/access.h"
#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/device/open.h"

namespace cqrt {

using detail::Access;

Runtime::Runtime(const Config& config, RuntimeOptions options)
    : state_(std::make_unique<detail::RuntimeState>(config, std::move(options))) {
  try {
    state_->start();  // After `state_` is set, since `on_start` may use this object.
  } catch (...) {
    state_->stop();
    throw;
  }
}

Runtime::~Runtime() {
  if (state_->services().fork.in_child()) {
    static_cast<void>(state_.release());  // There are no threads to join, and all is the parent's.
    return;
  }
  if (detail::this_thread_role().runtime == &state_->services()) {
    static_cast<void>(std::fputs(
        "cqrt: the Runtime was destroyed on one of its own threads, where it would wait for "
        "itself; destroy it outside its handlers and hooks\n",
        stderr));
    std::abort();
  }
  state_->stop();
}

Device Runtime::open(const std::string& name, DeviceOptions options) {
  state_->services().fork.refuse_in_child("Runtime::open");
  options.read_events = true;
  const std::string& wanted = name.empty() ? state_->config().device : name;
  const detail::OpenedDevice opened = detail::open_device(wanted);
  auto device = state_->add_device(opened.context, std::move(options), opened.port);
  if (!opened.warning.empty()) state_->services().log.write(LogLevel::warning, opened.warning);
  if (wanted.empty()) state_->warn_if_far(*device);
  return Access::make<Device>(std::move(device));
}

Device Runtime::attach(ibv_context* context, DeviceOptions options) {
  state_->services().fork.refuse_in_child("Runtime::attach");
  if (context == nullptr) {
    throw detail::make_error(EINVAL,
                             "Runtime::attach: the context is null; an rdma_cm_id has one only "
                             "once it is bound to a device or its address is resolved");
  }
  const std::shared_ptr<ibv_context> borrowed(std::shared_ptr<void>(), context);
  return Access::make<Device>(state_->add_device(borrowed, std::move(options)));
}

Queue Runtime::create_queue(const Device& device, QueueOptions options) {
  state_->services().fork.refuse_in_child("Runtime::create_queue");
  return Access::make<Queue>(state_->create_queue(Access::state(device), std::move(options)));
}

std::span<const Core> Runtime::cores() const noexcept { return state_->cores(); }

Stats Runtime::stats() const {
  state_->services().fork.refuse_in_child("Runtime::stats");
  return state_->stats();
}

void Runtime::reconfigure(const Config& config) {
  state_->services().fork.refuse_in_child("Runtime::reconfigure");
  state_->reconfigure(config);
}

ibv_context* Device::context() const noexcept { return state_ ? state_->context() : nullptr; }

const std::string& Device::name() const noexcept {
  static const std::string none;
  return state_ ? state_->name() : none;
}

unsigned Device::port() const noexcept { return state_ ? state_->port : 0; }

std::error_code Device::forward(const ibv_async_event& event) const {
  if (!state_) return detail::errno_code(EINVAL);
  if (state_->services()->fork.in_child()) return detail::errno_code(ECHILD);
  state_->events()->forward(event);
  return {};
}

}  // namespace cqrt
