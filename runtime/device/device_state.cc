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
#include "runtime/device/open.h"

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
      provider_(Provider::of(context_.get())),
      name_(static_cast<const char*>(context_->device->name)),
      services_(std::move(services)),
      events_(std::make_shared<DeviceEvents>(context_.get(), label(), services_,
                                             std::move(options.on_event))),
      maker_(context_.get(), provider_, std::move(options.create_cq)) {
  ibv_device_attr attributes{};
  if (const int error = verbs_.query_device(context_.get(), attributes); error != 0) {
    throw call_failed(label(), "ibv_query_device", error);
  }
  limits_ = {.depth = static_cast<unsigned>(attributes.max_cqe),
             .qp_requests = static_cast<unsigned>(attributes.max_qp_wr),
             .buffers = static_cast<unsigned>(attributes.max_sge),
             .srq_receives = static_cast<unsigned>(attributes.max_srq_wr)};
  port = first_active_port(context_.get(), attributes.phys_port_cnt).value_or(1);
}

DeviceState::~DeviceState() {
  if (services_->fork.in_child()) {
    leave_open(std::move(context_));  // The kernel's objects are the parent's too.
    return;
  }
  events_->stop();
  const auto in_use = std::ranges::count_if(
      adopted_, [this](ibv_cq* cq) { return verbs_.destroy_cq(cq) == EBUSY; });
  const bool cqs_remain = in_use != 0 || leaked_cqs_ != 0;
  for (ibv_comp_channel* const channel : channels_) destroy_channel(channel, cqs_remain);
  for (ibv_comp_channel* const channel : own_channels_) destroy_channel(channel, cqs_remain);
  if (in_use != 0) {
    services_->log.write(LogLevel::warning,
                         label() + ": QPs still use " + std::to_string(in_use) +
                             " of its CQs, so they and the context stay open; destroy QPs before "
                             "the Runtime or the last Device");
  }
  if (cqs_remain) leave_open(std::move(context_));
}

std::string DeviceState::label() const { return "device " + quote(name_); }

ibv_comp_channel* DeviceState::create_channel() const {
  ibv_comp_channel* channel = nullptr;
  if (const int error = verbs_.create_comp_channel(context(), channel); error != 0) {
    throw call_failed(label(), "ibv_create_comp_channel", error);
  }
  // A readable channel turns empty when a CQ with unread events is destroyed.
  if (const int error = set_non_blocking(channel->fd, true); error != 0) {
    verbs_.destroy_comp_channel(channel);
    throw call_failed(label(), "making a completion channel non-blocking", error);
  }
  return channel;
}

void DeviceState::destroy_channel(ibv_comp_channel* channel, bool cqs_remain) const {
  if (channel == nullptr) return;
  const int fd = channel->fd;
  // On a dead device libibverbs keeps counting the CQs whose destruction failed.
  if (verbs_.destroy_comp_channel(channel) == EBUSY && !cqs_remain) close(fd);
}

ibv_comp_channel* DeviceState::channel_of(unsigned core) {
  const std::lock_guard lock(mutex_);
  if (core >= channels_.size()) channels_.resize(core + 1);
  if (channels_[core] == nullptr) channels_[core] = create_channel();
  return channels_[core];
}

ibv_comp_channel* DeviceState::add_own_channel() {
  ibv_comp_channel* const channel = create_channel();
  try {
    const std::lock_guard lock(mutex_);
    own_channels_.insert(channel);
  } catch (const std::bad_alloc&) {
    destroy_channel(channel, /*cqs_remain=*/false);
    throw;
  }
  return channel;
}

void DeviceState::release_channel(ibv_comp_channel* channel) {
  std::unique_lock lock(mutex_);
  if (own_channels_.erase(channel) == 0) return;
  lock.unlock();
  destroy_channel(channel, /*cqs_remain=*/false);
}

int DeviceState::create_cq(unsigned core, int size, bool own_channel, CqFeatures& features,
                           ibv_cq*& cq) {
  ibv_comp_channel* const channel = own_channel ? add_own_channel() : channel_of(core);
  try {
    const int error = create_cq_on(channel, core, size, features, cq);
    if (error != 0 || cq->channel == nullptr) release_channel(channel);
    return error;
  } catch (...) {
    release_channel(channel);
    throw;
  }
}

int DeviceState::create_cq_on(ibv_comp_channel* channel, unsigned core, int size,
                              CqFeatures& features, ibv_cq*& cq) {
  const auto create_on = [&](unsigned vector) {
    const int error = maker_.create(size, channel, vector, features, cq);
    if (error == 0) working_vector_ = vector;
    return error;
  };
  const Vector planned = vectors[core];
  const int error = create_on(planned.number);
  if (error == EOPNOTSUPP) {
    channel = nullptr;
    return create_on(planned.number);
  }
  if (error == 0 || !provider_.lazy_vectors || planned.named) return error;

  // The error does not say whether the vector was the cause, so only one other is tried.
  unsigned other = working_vector_;
  if (other == planned.number) other = (other + 1) % std::max(context()->num_comp_vectors, 1);
  if (other == planned.number || create_on(other) != 0) return error;
  warn_once(warned_of_vector_,
            call_failed(label(), "ibv_create_cq on vector " + std::to_string(planned.number), error,
                        "vector " + std::to_string(other) +
                            " is used instead, whose interrupts may reach a distant CPU; see the "
                            "kernel log")
                .what());
  return 0;
}

void DeviceState::warn_of_polling() noexcept try {
  if (warned_of_polling_.load()) return;
  warn_once(warned_of_polling_,
            label() +
                " has no completion events, so the cores that serve it poll without sleeping; set "
                "`wait: busy` to silence this");
} catch (const std::bad_alloc&) {
  // The next call tries again.
}

void DeviceState::moderate(ibv_cq* cq, const Moderation& moderation) {
  const int error = verbs_.moderate_cq(cq, static_cast<std::uint16_t>(moderation.count),
                                       static_cast<std::uint16_t>(moderation.period.count()));
  if (error == 0 || moderation == Moderation{}) return;
  std::string cure = "remove `moderation` from the config to silence this";
  if (moderation.period > provider_.longest_moderation) {
    cure = std::string(provider_.name) + " takes a period of at most " +
           std::to_string(provider_.longest_moderation.count()) + " us, so lower it in the config";
  }
  warn_once(warned_of_moderation_,
            call_failed(label(), "ibv_modify_cq", error,
                        "its queues work without interrupt moderation; " + cure)
                .what());
}

void DeviceState::warn_once(std::atomic<bool>& warned, const std::string& text) {
  if (!warned.exchange(true)) services_->log.write(LogLevel::warning, text);
}

void DeviceState::note_leaked_cq() {
  const std::lock_guard lock(mutex_);
  ++leaked_cqs_;
}

void DeviceState::adopt(ibv_cq* cq) {
  const std::lock_guard lock(mutex_);
  adopted_.push_back(cq);
}

}  // namespace cqrt::detail
