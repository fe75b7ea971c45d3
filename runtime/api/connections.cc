// The handles of shared queues and receives, as <cqrt/connections.h> declares them.

#include <cqrt/connections.h>

#include <cerrno>
#include <shared_mutex>
#include <utility>

#include "runtime/api/core_choice.h"
#include "runtime/api/runtime_state.h"
#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/connection/queue_directory.h"
#include "runtime/connection/recipient.h"
#include "runtime/connection/srq_pool.h"

namespace cqrt {
namespace {

using detail::Access;
using detail::DeviceState;
using detail::RuntimeState;

class RuntimeQueues final : public detail::QueueSource {
 public:
  RuntimeQueues(const RuntimeState& runtime, std::shared_ptr<DeviceState> device)
      : link_(runtime.link()), device_(std::move(device)) {}

  [[nodiscard]] const DeviceState& device() const override { return *device_; }

  Place choose_core(const QueueOptions& options, std::span<const unsigned> endpoints,
                    const std::string& label) override {
    const std::shared_lock lock(link_->mutex);
    detail::CoreState& core =
        detail::choose_core(runtime().core_states(), options, device_->numa, label, endpoints);
    return {core.index(), core.site(detail::runs_in_pool(options, core)).runner->threads()};
  }

  std::shared_ptr<detail::QueueState> create_queue(QueueOptions options) override {
    const std::shared_lock lock(link_->mutex);
    return runtime().create_queue(device_, std::move(options));
  }

 private:
  [[nodiscard]] RuntimeState& runtime() const {
    if (link_->runtime != nullptr) return *link_->runtime;
    throw detail::make_error(ECANCELED,
                             "SharedQueues::open: the Runtime has ended; keep it for as long as "
                             "you open endpoints");
  }

  const std::shared_ptr<detail::RuntimeLink> link_;
  const std::shared_ptr<DeviceState> device_;
};

void end(const std::shared_ptr<detail::QueueDirectory>& directory) {
  if (!directory) return;
  directory->close();
  if (detail::this_thread_role().role == detail::Role::host) directory->wait();
}

}  // namespace

void Message::give_back() noexcept { recipient_->give_back(buffer_.addr); }

SharedReceives::SharedReceives(const Device& device, ibv_pd* pd,
                               const SharedReceivesOptions& options) {
  if (!device) {
    throw detail::make_error(
        EINVAL, "SharedReceives: the Device is empty; get one from a Runtime's open or attach");
  }
  const DeviceState& state = *Access::state(device);
  state.services()->fork.refuse_in_child("SharedReceives");
  state_ = detail::SrqPool::create(state, pd, options);
}

SharedReceivesStats SharedReceives::stats() const noexcept {
  return state_ ? state_->stats() : SharedReceivesStats{};
}

SharedQueues::SharedQueues(Runtime& runtime, const Device& device, SharedQueuesOptions options) {
  const RuntimeState& state = *Access::state(runtime);
  state.services().fork.refuse_in_child("SharedQueues");
  state.check_owns(Access::state(device).get(), "SharedQueues");
  state_ = std::make_shared<detail::QueueDirectory>(
      std::make_shared<RuntimeQueues>(state, Access::state(device)), state.retirements(),
      static_cast<unsigned>(state.cores().size()), std::move(options));
}

SharedQueues& SharedQueues::operator=(SharedQueues&& other) noexcept {
  if (this == &other) return *this;
  auto taken = std::move(other.state_);
  end(std::shared_ptr(state_));  // First, since its callbacks may use this handle.
  state_ = std::move(taken);
  return *this;
}

SharedQueues::~SharedQueues() { end(state_); }

Endpoint SharedQueues::open(EndpointOptions options) const {
  const auto directory = state_;
  if (!directory) {
    throw detail::make_error(
        ECANCELED, "SharedQueues::open: the handle is empty; construct it with a Runtime");
  }
  return Access::make<Endpoint>(directory->open(std::move(options)));
}

std::vector<QueueRef> SharedQueues::queues() const {
  return state_ ? state_->queues() : std::vector<QueueRef>();
}

void SharedQueues::close() const noexcept {
  // A copy, since `on_closed` may destroy this handle before the call returns.
  if (const auto directory = state_) directory->close();
}

}  // namespace cqrt
