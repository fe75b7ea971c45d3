#include "runtime/core/channel.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/core/polled_queue.h"

namespace cqrt::detail {
namespace {

constexpr unsigned events_per_look = 256;
constexpr unsigned failures_of_a_dead_device = 3;

}  // namespace

Channel::Channel(Reactor& reactor, ibv_comp_channel* channel, std::shared_ptr<DeviceEvents> device)
    : reactor_(reactor),
      channel_(channel),
      verbs_(Verbs::of(channel->context)),
      device_(std::move(device)) {}

Channel::~Channel() { stop_watching(); }

void Channel::stop_watching() {
  if (std::exchange(watched_, false)) reactor_.unwatch(channel_->fd);
}

int Channel::arm(const Cq& cq, const PollToken& token) {
  if (!watched_) {
    if (const int error = reactor_.watch(channel_->fd, EPOLLIN, this); error != 0) return error;
    watched_ = true;
  }
  if (const int error = cq.arm(token); error != 0) return error;
  ++armed_;
  return 0;
}

void Channel::on_ready(std::uint32_t events) noexcept {
  // There cannot be more events than armed CQs, which often saves the read that finds none. The fd
  // is level-triggered, so what is left, such as a closed queue's event, comes up again.
  for (unsigned reads = std::clamp(armed_, 1U, events_per_look); reads != 0; --reads) {
    ibv_cq* cq = nullptr;
    const int error = verbs_.get_cq_event(channel_, cq);
    if (error != 0) {
      const bool just_empty = (error == EAGAIN || error == EINTR) && (events & EPOLLERR) == 0;
      if (just_empty || ++failures_ < failures_of_a_dead_device) return;
      stop_watching();  // It would stay ready for ever.
      return device_->suspect_death();
    }
    failures_ = 0;
    if (auto* const queue = static_cast<PolledQueue*>(cq->cq_context)) {
      queue->on_event();
    } else {
      verbs_.ack_cq_events(cq, 1);  // Its queue has closed, and ibv_destroy_cq waits for this.
    }
  }
}

}  // namespace cqrt::detail
