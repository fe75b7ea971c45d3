#include "runtime/device/device_state.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

/// Keeps a context open for the rest of the process.
void leave_open(std::shared_ptr<ibv_context> context) {
  alignas(std::shared_ptr<ibv_context>) std::array<std::byte, sizeof(context)> never_destroyed{};
  new (never_destroyed.data()) std::shared_ptr<ibv_context>(std::move(context));
}

}  // namespace

DeviceState::DeviceState(std::shared_ptr<ibv_context> context, std::shared_ptr<Services> services,
                         DeviceOptions options)
    : context_(std::move(context)),
      verbs_(Verbs::of(context_.get())),
      name_(static_cast<const char*>(context_->device->name)),
      services_(std::move(services)),
      events_(std::make_shared<DeviceEvents>(context_.get(), label(), services_,
                                             std::move(options.on_event))) {
  ibv_device_attr attributes{};
  if (const int error = verbs_.query_device(context_.get(), attributes); error != 0) {
    throw call_failed(label(), "ibv_query_device", error);
  }
  max_depth_ = static_cast<unsigned>(attributes.max_cqe);
}

DeviceState::~DeviceState() {
  if (services_->fork.in_child()) {
    leave_open(std::move(context_));  // The kernel's objects are the parent's too.
    return;
  }
  events_->stop();
  const auto in_use = std::ranges::count_if(
      adopted_, [this](ibv_cq* cq) { return verbs_.destroy_cq(cq) == EBUSY; });
  for (ibv_comp_channel* const channel : channels_) {
    if (channel == nullptr) continue;
    const int fd = channel->fd;
    // On a dead device libibverbs keeps counting the CQs whose destruction failed.
    if (verbs_.destroy_comp_channel(channel) == EBUSY && in_use == 0) close(fd);
  }
  if (in_use == 0) return;
  services_->log.write(LogLevel::warning,
                       label() + ": QPs still use " + std::to_string(in_use) +
                           " of its CQs, so they and the context stay open; destroy QPs before "
                           "the Runtime or the last Device");
  leave_open(std::move(context_));
}

std::string DeviceState::label() const { return "device " + quote(name_); }

ibv_comp_channel* DeviceState::channel_of(unsigned core) {
  const std::lock_guard lock(mutex_);
  if (core >= channels_.size()) channels_.resize(core + 1);
  if (channels_[core] != nullptr) return channels_[core];

  ibv_comp_channel* channel = nullptr;
  if (const int error = verbs_.create_comp_channel(context(), channel); error != 0) {
    throw call_failed(label(), "ibv_create_comp_channel", error);
  }
  // A readable channel turns empty when a CQ with unread events is destroyed.
  if (const int error = set_non_blocking(channel->fd, true); error != 0) {
    verbs_.destroy_comp_channel(channel);
    throw call_failed(label(), "making a completion channel non-blocking", error);
  }
  return channels_[core] = channel;
}

void DeviceState::moderate(ibv_cq* cq, const Moderation& moderation) {
  const int error = verbs_.moderate_cq(cq, static_cast<std::uint16_t>(moderation.count),
                                       static_cast<std::uint16_t>(moderation.period.count()));
  if (error == 0 || moderation_refused_.exchange(true)) return;
  services_->log.write(LogLevel::warning,
                       call_failed(label(), "ibv_modify_cq", error,
                                   "its queues work without interrupt moderation; remove "
                                   "`moderation` from the config to silence this")
                           .what());
}

void DeviceState::adopt(ibv_cq* cq) {
  const std::lock_guard lock(mutex_);
  adopted_.push_back(cq);
}

}  // namespace cqrt::detail
