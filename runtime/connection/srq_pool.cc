#include "runtime/connection/srq_pool.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/connection/endpoint_state.h"
#include "runtime/connection/recipient.h"
#include "runtime/device/cq.h"
#include "runtime/device/status.h"

namespace cqrt::detail {
namespace {

constexpr unsigned usual_list = 16;

ReceivePool::Shape shape_for(const DeviceState& device, const SharedReceivesOptions& options) {
  // All of the window could complete on one CQ, which must also have room for sends.
  const unsigned window = std::min({options.buffers, device.limits().srq_receives,
                                    std::max(Cq::deepest_with_markers(device) / 2, 1U)});
  return {.buffers = options.buffers,
          .size = options.size,
          .window = window,
          .list = std::clamp(window / usual_list, 1U, usual_list)};
}

}  // namespace

std::shared_ptr<SrqPool> SrqPool::create(const DeviceState& device, ibv_pd* pd,
                                         const SharedReceivesOptions& options) {
  const std::string label =
      "shared receives" + (options.name.empty() ? "" : " " + quote(options.name));
  if (pd == nullptr || pd->context != device.context()) {
    throw make_error(EINVAL, label +
                                 ": the PD is null or belongs to another context; pass one "
                                 "that was allocated on the Device's context");
  }
  if (options.buffers == 0 || options.size == 0) {
    throw make_error(EINVAL, label + ": `buffers` and `size` must each be 1 or more");
  }
  if (device.limits().srq_receives == 0) {
    throw make_error(EOPNOTSUPP, label + ": " + device.label() +
                                     " has no SRQs; give each endpoint `receives` of its own");
  }
  auto pool = std::make_shared<SrqPool>(device, pd, shape_for(device, options), label);
  pool->events_->add_listener(pool->srq_, pool->watch_);
  std::unique_lock lock(pool->mutex_);
  pool->refill();
  if (pool->error_ != 0) throw call_failed(label, "ibv_post_srq_recv", pool->error_);
  lock.unlock();
  pool->watch_->start(*pool);
  pool->id_ = pool->services_->shared_receives.add(
      [self = pool.get(), name = options.name](ListedReceives& into) {
        into.name = name;
        into.stats = self->stats();
      });
  return pool;
}

SrqPool::SrqPool(const DeviceState& device, ibv_pd* pd, Shape shape, std::string label)
    : ReceivePool(device.services(), pd, shape, label),
      label_(std::move(label)),
      events_(device.events()),
      watch_(std::make_shared<ShortageWatch>(services_, label_)) {
  ibv_srq_init_attr attributes{};
  attributes.attr.max_wr = shape.window;
  attributes.attr.max_sge = 1;
  if (const int error = device.verbs().create_srq(pd, attributes, srq_); error != 0) {
    const char* const own = "give each endpoint `receives` of its own";
    throw call_failed(label_ + " on " + device.label(), "ibv_create_srq", error,
                      error == EOPNOTSUPP                 ? own
                      : error == ENOMEM || error == EPERM ? locked_memory_cure()
                                                          : "");
  }
}

SrqPool::~SrqPool() {
  if (services_->fork.in_child()) return;
  services_->shared_receives.remove(id_);
  watch_->stop();
  events_->remove_listener(srq_);
  const int error = Verbs::of(srq_->context).destroy_srq(srq_);
  if (error == 0 || error == EIO || error == ENODEV) return;
  leak();
  services_->log.write(LogLevel::warning,
                       call_failed(label_, "ibv_destroy_srq", error,
                                   "the SRQ and its buffers are leaked; check that each "
                                   "`destroy_qp` destroys its QP")
                           .what());
}

int SrqPool::post(ibv_recv_wr& first, ibv_recv_wr*& refused) {
  return post_list(srq_, first, refused);
}

void SrqPool::after_refill() {
  if (posted_ < low_mark()) watch_->note_shortage();
}

void SrqPool::ask_for_event() {
  // Without it, only shortages that held messages cause are seen.
  Verbs::of(srq_->context).limit_srq(srq_, low_mark());
}

unsigned SrqPool::held() const {
  // A buffer may come back from another thread before its queue has told of its completion.
  return shape().buffers - std::min(shape().buffers, posted_ + spare_);
}

SharedReceivesStats SrqPool::stats() const {
  SharedReceivesStats stats{.buffers = shape().buffers, .shortages = watch_->shortages()};
  if (services_->fork.in_child()) return stats;
  const std::lock_guard lock(mutex_);
  stats.posted = std::min(posted_, shape().window);
  stats.held = held();
  stats.messages = messages_;
  stats.refills = refills_;
  // Receives that are filled and not yet handled count as posted, but the device knows better.
  stats.low_water = std::min(fewest_posted(), stats.shortages != 0 ? low_mark() - 1 : UINT_MAX);
  stats.running_low = watch_->running_low();
  return stats;
}

ShortageWatch::Finding SrqPool::examine() {
  const std::lock_guard lock(mutex_);
  refill();
  if (posted_ > shape().window / 2 || recipients_ == nullptr) {
    return {.over = true,
            .cause =
                "messages came faster than their queues handled them; give it more buffers, "
                "or make the callbacks quicker. If traffic is light, a failed CQ or Soft-RoCE has "
                "lost buffers"};
  }
  if (error_ == 0) return blame_holder();
  return {.culprit = this, .cause = call_failed("a refill", "ibv_post_srq_recv", error_).what()};
}

ShortageWatch::Finding SrqPool::blame_holder() const {
  const Recipient* worst = recipients_;
  for (const Recipient* each = worst; each != nullptr; each = each->next()) {
    if (each->held() > worst->held()) worst = each;
  }
  const EndpointStats stats = worst->endpoint().stats();
  std::string cause = std::to_string(held()) + " of its " + std::to_string(shape().buffers) +
                      " buffers are held as messages, " + std::to_string(stats.messages_held) +
                      " of them by " + worst->endpoint().label();
  if (stats.outstanding + stats.waiting != 0) {
    cause += ", which has " + std::to_string(stats.outstanding) + " sends under way and " +
             std::to_string(stats.waiting) + " waiting, so its peer may have stopped reading";
  }
  return {.culprit = worst,
          .cause = cause + "; drop messages sooner, close that endpoint, or add buffers"};
}

}  // namespace cqrt::detail
