#include "runtime/device/cq.h"

#include <algorithm>
#include <climits>

#include "runtime/base/errors.h"
#include "runtime/device/status.h"

namespace cqrt::detail {
namespace {

constexpr unsigned most_markers = 64;

/// One for each of a QP's work queues, and more on a deep CQ, which many QPs may share.
unsigned markers_for(unsigned depth) { return std::min(2 + depth / 512, most_markers); }

}  // namespace

unsigned Cq::deepest_with_markers(const DeviceState& device) {
  return device.max_depth() - std::min(device.max_depth(), markers_for(device.max_depth()));
}

CqFeatures Cq::create(std::shared_ptr<DeviceState> device, unsigned core, unsigned depth,
                      const std::string& label, bool own_channel, CqFeatures wanted) {
  device_ = std::move(device);
  ibv_cq* cq = nullptr;
  if (const int error = device_->create_cq(core, size_for(depth), own_channel, wanted, cq)) {
    const bool by_host = device_->host_creates_cqs();
    std::string cure = error == ENOMEM || error == EPERM ? locked_memory_cure() : "";
    if (by_host && error == EBADF) cure = "keep the context, channel and depth that it is given";
    throw call_failed(
        label + " on " + device_->label(),
        (by_host ? "`create_cq`" : "ibv_create_cq") + (" with depth " + std::to_string(depth)),
        error, cure);
  }
  handle_ = cq;
  note_size(depth);
  return wanted;
}

/// Adds room for markers if the device allows.
int Cq::size_for(unsigned depth) const {
  const std::uint64_t wanted = std::uint64_t{depth} + markers_for(depth);
  return static_cast<int>(
      std::min<std::uint64_t>({wanted, std::max(depth, device_->max_depth()), INT_MAX}));
}

void Cq::note_size(unsigned depth) {
  const auto size = static_cast<unsigned>(handle()->cqe);
  // It never shrinks, so that fences end in the order in which they began.
  capacity_ = std::max(capacity(), size);
  marker_room_ = std::clamp(size - std::min(size, depth), 1U, most_markers);
}

PollToken Cq::take_token() {
  assert(!token_taken_);
  token_taken_ = true;
  return PollToken(handle());
}

int Cq::arm(const PollToken& token) const {
  assert(token.cq_ == handle());
  // For all completions: solicited-only arming misses failed ones on some devices.
  return status_of([&] { return ibv_req_notify_cq(token.cq_, 0); });
}

void Cq::count_event() {
  events_.add();
  if (acks_.add(handle())) ack_calls_.add();
}

int Cq::resize(unsigned depth) {
  if (!device_->provider().may_resize) return EOPNOTSUPP;
  if (const int error = device_->verbs().resize_cq(handle(), size_for(depth))) return error;
  note_size(depth);
  return 0;
}

SpentCq Cq::withdraw(PollToken token) {
  if (acks_.flush(token.cq_)) ack_calls_.add();
  handle_ = nullptr;
  return {std::move(device_), token.cq_};
}

void Cq::read(QueueStats& into) const {
  into.events = events_.get();
  into.ack_calls = ack_calls_.get();
}

int SpentCq::destroy() {
  device_->events()->remove_listener(cq_);
  ibv_comp_channel* const channel = cq_->channel;
  const int error = device_->verbs().destroy_cq(cq_);
  // On a dead device the kernel has already destroyed it.
  const bool gone = error == 0 || error == EIO || error == ENODEV;
  if (!gone && device_->provider().may_repeat_destroy) return error;
  gone ? device_->release_channel(channel) : device_->note_leaked_cq();
  device_.reset();  // Before `on_closed`, after which the host may close a borrowed context.
  return gone ? 0 : error;
}

}  // namespace cqrt::detail
