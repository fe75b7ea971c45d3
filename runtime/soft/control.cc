#include "runtime/soft/control.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <new>
#include <optional>
#include <system_error>
#include <utility>

#include "runtime/soft/channel.h"
#include "runtime/soft/cq.h"
#include "runtime/soft/device.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {
namespace {

constexpr std::uint32_t max_objects = (1U << 24U) - 1;  // A QP number has 24 bits.
constexpr std::uint32_t max_requests = 1U << 20U;
constexpr std::uint32_t max_inline_data = 1024;
constexpr std::uint64_t locked_bytes_per_entry = 64;

struct Pd : ibv_pd, Object {
  Pd() : ibv_pd{} {}
  static Pd& of(ibv_pd* pd) { return *static_cast<Pd*>(pd); }
};

struct Mr : ibv_mr, Object {
  Mr() : ibv_mr{} {}
};

/// Runs `work` under the device's mutex, unless the call has to fail.
template <typename Work>
int control(ibv_context* context, Call call, Work work) {
  Device& device = Device::of(context);
  try {
    const std::lock_guard lock(device.control_mutex);
    if (const int error = device.faults.check(call)) return error;
    return work(device);
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::system_error& error) {
    return error.code().value();
  }
}

template <typename T, typename... Arguments>
std::shared_ptr<T> make(Device& device, const Arguments&... arguments) {
  auto object = std::make_shared<T>(arguments...);
  object->context = &device;
  object->owner = device.shared_from_this();
  return object;
}

/// The last step of a create call, which cannot fail.
template <typename T, typename Handle>
int hand_out(const std::shared_ptr<T>& object, Handle*& handle) {
  object->self = object;
  handle = object.get();
  return 0;
}

/// Frees `object` unless the call is refused. `detach` gets the device and the lock on its mutex.
template <typename Detach>
int destroy(Object& object, Call call, Detach detach) {
  std::shared_ptr<Object> last_use;  // Outlives the lock, since it may free the device.
  Device& device = *object.owner;
  std::unique_lock lock(device.control_mutex);
  const bool dead = device.faults.dead();
  if (!dead) {
    if (const int error = device.faults.check_planned(call)) return error;
    if (object.self.use_count() > 1) return EBUSY;
  }
  last_use = std::move(object.self);
  detach(device, lock);
  return dead ? EIO : 0;
}

using Lock = std::unique_lock<std::mutex>;

/// libibverbs' ack calls use the object's own mutex and condition variable.
template <typename Handle>
void prepare_for_acks(Handle& handle) {
  pthread_mutex_init(&handle.mutex, nullptr);
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&handle.cond, &attributes);
  pthread_condattr_destroy(&attributes);
}

/// Waits, without the device's mutex, until `acked` has caught up with `read`. False where
/// libibverbs, which waits for the two to be equal, would hang.
template <typename Handle>
bool await_acks(Handle& handle, const std::uint32_t& acked, std::uint32_t read, Lock& lock) {
  using std::chrono::seconds;
  const auto limit =
      std::min<std::chrono::milliseconds>(handle.owner->options.ack_timeout, std::chrono::years(1));
  const std::chrono::nanoseconds end = std::chrono::steady_clock::now().time_since_epoch() + limit;
  const timespec deadline{.tv_sec = end / seconds(1), .tv_nsec = (end % seconds(1)).count()};
  lock.unlock();
  pthread_mutex_lock(&handle.mutex);
  while (static_cast<std::int32_t>(read - acked) > 0 &&
         pthread_cond_timedwait(&handle.cond, &handle.mutex, &deadline) == 0) {
  }
  const bool settled = acked == read;
  pthread_mutex_unlock(&handle.mutex);
  lock.lock();
  return settled;
}

template <typename Handle>
void settle_async_events(Handle& handle, Lock& lock) {
  const std::uint32_t read = handle.owner->async_events.withdraw(handle.async_tally);
  if (!await_acks(handle, handle.events_completed, read, lock)) {
    ++handle.owner->of_destroyed.ack_faults;
  }
}

/// Rounds `depth` up as the profile does. Returns whether a CQ of `old_depth` may have that many
/// entries, as an errno value.
int settle_depth(const Device& device, int old_depth, int& depth) {
  if (depth < 1 || std::cmp_greater(depth, device.options.max_depth)) return EINVAL;
  depth = static_cast<int>(
      std::min<std::uint64_t>(device.profile.round_depth(depth), device.options.max_depth));
  if (!device.options.cqs_lock_memory || depth <= old_depth) return 0;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::uint64_t entries = device.cq_entries - old_depth + depth;
  return entries * locked_bytes_per_entry > limit.rlim_cur ? ENOMEM : 0;
}

int check_qp(const ibv_context* context, const ibv_qp_init_attr& attributes) {
  if (attributes.qp_type != IBV_QPT_RC) return EOPNOTSUPP;
  for (const ibv_cq* cq : {attributes.send_cq, attributes.recv_cq}) {
    if (cq == nullptr || cq->context != context) return EINVAL;
  }
  const ibv_qp_cap& cap = attributes.cap;
  const bool sends_fit = cap.max_send_wr <= max_requests && cap.max_send_sge <= max_sge &&
                         cap.max_inline_data <= max_inline_data;
  const bool receives_fit = attributes.srq != nullptr
                                ? attributes.srq->context == context
                                : cap.max_recv_wr <= max_requests && cap.max_recv_sge <= max_sge;
  return sends_fit && receives_fit ? 0 : EINVAL;
}

}  // namespace

int query_device(ibv_context* context, ibv_device_attr& attributes) {
  return control(context, Call::query_device, [&](Device& device) {
    attributes = {};
    attributes.max_mr_size = UINT64_MAX;
    attributes.max_mr = Regions::capacity;
    attributes.max_pd = attributes.max_cq = attributes.max_qp = attributes.max_srq = max_objects;
    attributes.max_cqe = static_cast<int>(device.options.max_depth);
    attributes.max_qp_wr = attributes.max_srq_wr = max_requests;
    attributes.max_sge = attributes.max_sge_rd = attributes.max_srq_sge = max_sge;
    attributes.max_qp_rd_atom = attributes.max_qp_init_rd_atom = max_reads_in_flight;
    attributes.atomic_cap = IBV_ATOMIC_GLOB;
    if (!device.profile.has_srqs) {
      attributes.max_srq = attributes.max_srq_wr = attributes.max_srq_sge = 0;
    }
    attributes.max_pkeys = 1;
    attributes.phys_port_cnt = 1;
    return 0;
  });
}

int alloc_pd(ibv_context* context, ibv_pd*& pd) {
  return control(context, Call::alloc_pd,
                 [&](Device& device) { return hand_out(make<Pd>(device), pd); });
}

int dealloc_pd(ibv_pd* pd) {
  return destroy(Pd::of(pd), Call::dealloc_pd, [](Device& /*device*/, Lock& /*lock*/) {});
}

int reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access, ibv_mr*& mr) {
  return control(pd->context, Call::reg_mr, [&](Device& device) {
    const bool peers_write = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
    if (peers_write && (access & IBV_ACCESS_LOCAL_WRITE) == 0) return EINVAL;
    if (length > UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(address)) return EINVAL;
    if (address == nullptr && length > 0) return EFAULT;
    const auto made = make<Mr>(device);
    made->made_on = {Pd::of(pd).self};
    made->pd = pd;
    made->addr = address;
    made->length = length;
    made->lkey = made->rkey = device.regions.add(*made, access);
    return made->lkey == 0 ? ENOMEM : hand_out(made, mr);
  });
}

int dereg_mr(ibv_mr* mr) {
  return destroy(*static_cast<Mr*>(mr), Call::dereg_mr, [mr](Device& device, Lock& /*lock*/) {
    // The caller may free the memory next, so no peer may still be copying.
    const std::uint32_t visitor = device.regions.remove(mr->lkey);
    if (visitor == Regions::many_visitors) {
      for (const auto& [number, qp] : device.qps) qp->await_transfers();
    } else if (Qp* qp = device.find_qp(visitor)) {
      qp->await_transfers();
    }
  });
}

int create_comp_channel(ibv_context* context, ibv_comp_channel*& channel) {
  return control(context, Call::create_comp_channel, [&](Device& device) {
    const auto made = make<Channel>(device);
    device.channels.insert(made.get());
    return hand_out(made, channel);
  });
}

int destroy_comp_channel(ibv_comp_channel* channel) {
  Channel& doomed = Channel::of(channel);
  return destroy(doomed, Call::destroy_comp_channel,
                 [&](Device& device, Lock& /*lock*/) { device.channels.erase(&doomed); });
}

namespace {

/// `extension` is null for a plain CQ.
int make_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
            int vector, const ibv_cq_init_attr_ex* extension, ibv_cq*& cq) {
  return control(context, Call::create_cq, [&](Device& device) {
    if (vector < 0 || vector >= context->num_comp_vectors) return EINVAL;
    if (channel != nullptr && channel->context != context) return EBADF;
    if (channel != nullptr && !device.options.completion_events) return EOPNOTSUPP;
    if (const int error = settle_depth(device, 0, depth)) return error;
    const auto made = make<Cq>(device, depth, device.profile.rings);
    if (channel != nullptr) made->made_on = {Channel::of(channel).self};
    made->channel = channel;
    made->cq_context = cq_context;
    made->settings.vector = vector;
    if (extension != nullptr) made->extend(*extension);
    prepare_for_acks(*made);
    device.cqs.insert(made.get());
    device.cq_entries += depth;
    return hand_out(made, cq);
  });
}

/// Keeps extended polls away from a call that takes a QP's entries out of its CQs.
class QpExclusion {
 public:
  explicit QpExclusion(const ibv_qp& qp) {
    // By address, so that two such calls cannot wait for each other.
    const auto [first, second] = std::minmax(qp.send_cq, qp.recv_cq, std::less());
    error_ = first_.emplace(Cq::of(first), qp.qp_num).error();
    if (error_ == 0 && second != first) error_ = second_.emplace(Cq::of(second), qp.qp_num).error();
  }
  [[nodiscard]] int error() const { return error_; }

 private:
  std::optional<Cq::Exclusion> first_;
  std::optional<Cq::Exclusion> second_;
  int error_;
};

}  // namespace

int create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
              int vector, ibv_cq*& cq) {
  return make_cq(context, depth, cq_context, channel, vector, nullptr, cq);
}

int create_cq_ex(ibv_context* context, const ibv_cq_init_attr_ex& attributes, ibv_cq_ex*& cq) {
  const Profile& profile = Device::of(context).profile;
  std::uint64_t fields = IBV_WC_STANDARD_FLAGS;
  if (profile.timestamps) fields |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  const bool has_flags = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0;
  if (!profile.extended_cqs || (attributes.wc_flags & ~fields) != 0 ||
      (attributes.comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ||
      (has_flags && (attributes.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0)) {
    return EOPNOTSUPP;
  }
  ibv_cq* made = nullptr;
  const int error =
      make_cq(context, static_cast<int>(attributes.cqe), attributes.cq_context, attributes.channel,
              static_cast<int>(attributes.comp_vector), &attributes, made);
  if (error == 0) cq = Cq::of(made).as_extended();
  return error;
}

int resize_cq(ibv_cq* cq, int depth) {
  const Cq::Exclusion exclusion(Cq::of(cq));
  if (exclusion.error() != 0) return exclusion.error();
  Device& owner = Device::of(cq->context);
  // The library itself turns down a depth beyond the limit, before it can do harm.
  const bool reaches_kernel = std::cmp_less_equal(depth, owner.options.max_depth);
  const int result = control(cq->context, Call::resize_cq, [&](Device& device) {
    if (!device.profile.resizes) return EOPNOTSUPP;
    const int old_depth = cq->cqe;
    if (const int error = settle_depth(device, old_depth, depth)) return error;
    if (const int error = Cq::of(cq).resize(depth)) return error;
    device.cq_entries += depth - old_depth;
    return 0;
  });
  if (result != 0 && reaches_kernel && owner.profile.refused_resize_harms) ++owner.harmful_calls;
  return result;
}

int modify_cq(ibv_cq* cq, std::uint16_t count, std::uint16_t period_us) {
  return control(cq->context, Call::modify_cq, [&](Device& device) {
    if (!device.options.moderation) return EOPNOTSUPP;
    if (period_us > device.profile.longest_moderation_us) return EINVAL;
    Cq::of(cq).settings.moderation_count = count;
    Cq::of(cq).settings.moderation_period_us = period_us;
    return 0;
  });
}

int destroy_cq(ibv_cq* cq) {
  Cq& doomed = Cq::of(cq);
  if (doomed.owner->profile.refusal_spoils_destroy_and_arm && doomed.destroy_refused) {
    ++doomed.owner->harmful_calls;
  }
  bool freed = false;
  const int error = destroy(doomed, Call::destroy_cq, [&](Device& device, Lock& lock) {
    freed = true;
    const std::uint32_t read = doomed.silence();
    const std::uint32_t async_read = device.async_events.withdraw(doomed.async_tally);
    if (!await_acks(doomed, doomed.comp_events_completed, read, lock) ||
        !await_acks(doomed, doomed.async_events_completed, async_read, lock)) {
      ++device.of_destroyed.ack_faults;
    }
    doomed.add_counts(device.of_destroyed);
    device.cq_entries -= doomed.cqe;
    device.cqs.erase(&doomed);
  });
  if (!freed) doomed.destroy_refused = true;
  return error;
}

int create_srq(ibv_pd* pd, const ibv_srq_init_attr& attributes, ibv_srq*& srq) {
  return control(pd->context, Call::create_srq, [&](Device& device) {
    if (!device.profile.has_srqs) return EOPNOTSUPP;
    const ibv_srq_attr& size = attributes.attr;
    if (size.max_wr == 0 || size.max_wr > max_requests || size.max_sge > max_sge) return EINVAL;
    const auto made = make<Srq>(device, size);
    made->made_on = {Pd::of(pd).self};
    made->pd = pd;
    made->srq_context = attributes.srq_context;
    prepare_for_acks(*made);
    return hand_out(made, srq);
  });
}

int limit_srq(ibv_srq* srq, std::uint32_t limit) {
  // Not one of the calls that fail_call counts, whose numbers a test has worked out beforehand.
  if (Device::of(srq->context).faults.dead()) return EIO;
  Srq& self = Srq::of(srq);
  const std::lock_guard lock(self.receives.lock);
  self.limit = limit;
  return 0;
}

int destroy_srq(ibv_srq* srq) {
  Srq& doomed = Srq::of(srq);
  return destroy(doomed, Call::destroy_srq,
                 [&](Device& /*device*/, Lock& lock) { settle_async_events(doomed, lock); });
}

int create_qp(ibv_pd* pd, const ibv_qp_init_attr& attributes, ibv_qp*& qp) {
  return control(pd->context, Call::create_qp, [&](Device& device) {
    if (const int error = check_qp(&device, attributes)) return error;
    if (device.qps.size() == max_objects) return ENOMEM;
    const auto made = make<Qp>(device, attributes, device);
    made->made_on = {Pd::of(pd).self, Cq::of(made->send_cq).self, Cq::of(made->recv_cq).self};
    if (made->srq != nullptr) made->made_on.push_back(Srq::of(made->srq).self);
    made->pd = pd;
    prepare_for_acks(*made);
    if (device.wire != nullptr) {
      made->attach(device.wire->attach(*made));
      device.qps.emplace(made->qp_num, made.get());
      return hand_out(made, qp);
    }
    do {
      made->qp_num = device.last_qp_number = device.last_qp_number % max_objects + 1;
    } while (!device.qps.emplace(made->qp_num, made.get()).second);
    return hand_out(made, qp);
  });
}

int modify_qp(ibv_qp* qp, const ibv_qp_attr& attributes, int mask) {
  Followup followup(Device::of(qp->context));
  std::optional<QpExclusion> exclusion;
  if ((mask & IBV_QP_STATE) != 0 && attributes.qp_state == IBV_QPS_RESET) {
    if (const int error = exclusion.emplace(*qp).error()) return error;
  }
  return control(qp->context, Call::modify_qp,
                 [&](Device& /*device*/) { return Qp::of(qp).modify(attributes, mask, followup); });
}

int query_qp(ibv_qp* qp, ibv_qp_state& state, ibv_qp_cap& sizes) {
  Device& device = Device::of(qp->context);
  if (const int error = device.faults.check(Call::query_qp)) return error;
  if (!device.profile.has_query_qp) return EOPNOTSUPP;
  const bool reports = device.options.reports_qp_state;
  state = reports ? Qp::of(qp).actual_state() : ibv_qp_state{};
  sizes = reports || device.profile.always_reports_sizes ? Qp::of(qp).limits() : ibv_qp_cap{};
  return 0;
}

int destroy_qp(ibv_qp* qp) {
  Qp& doomed = Qp::of(qp);
  const std::shared_ptr<Device> owner = doomed.owner;  // The follow-up outlives the QP.
  Followup followup(*owner);
  std::optional<QpExclusion> exclusion(std::in_place, *qp);
  if (exclusion->error() != 0) return exclusion->error();
  return destroy(doomed, Call::destroy_qp, [&](Device& device, Lock& lock) {
    doomed.end(followup);
    exclusion.reset();  // The CQs may go once the QP has.
    settle_async_events(doomed, lock);
    device.qps.erase(doomed.qp_num);
    if (device.options.reuse_qp_numbers) {
      device.last_qp_number = std::min(device.last_qp_number, doomed.qp_num - 1);
    }
    doomed.made_on.clear();  // Whoever sees the QP gone finds its CQs free.
  });
}

int get_async_event(ibv_context* context, ibv_async_event& event) {
  Device& device = Device::of(context);
  if (const int error = device.faults.check_planned(Call::get_async_event)) return error;
  if (const int error = device.async_events.get(event)) return error;
  // No other event tells of such flushes, so the provider has them ready when this one is read.
  if (device.profile.flush == Flush::by_poll && fails_its_qp(event.event_type)) {
    Followup followup(device);
    followup.advance(event.element.qp->qp_num);  // The QP lives until the event is acked.
  }
  return 0;
}

}  // namespace cqrt::soft
