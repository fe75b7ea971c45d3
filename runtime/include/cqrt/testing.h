#pragma once

// Testing without an adapter: the software device, its faults, and the verbs control calls in a
// form that works on it as well as on a real device.

#include <infiniband/verbs.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace cqrt::testing {

/// How a software device behaves where real ones differ.
struct SoftOptions {
  unsigned vectors = 4;
  unsigned max_depth = 1U << 22U;  ///< Of a CQ.
  /// Arming a CQ that holds entries raises an event at once. Soft-RoCE waits for the next entry.
  bool event_on_arming_non_empty = false;
  /// A QP on an SRQ raises IBV_EVENT_QP_LAST_WQE_REACHED when it enters the error state.
  bool last_wqe_event = true;
  /// A receive posted in the error state is flushed at once. Soft-RoCE waits for another modify.
  bool flush_late_receives = true;
  /// CQs accept event moderation. The setting is recorded, and delays nothing.
  bool moderation = false;
  /// CQs count against RLIMIT_MEMLOCK, at 64 bytes an entry, as on mlx5.
  bool cqs_lock_memory = false;
  /// How long a destroy call waits for missing acks before it counts a fault and goes on.
  std::chrono::milliseconds ack_timeout{30'000};
  /// Querying a QP gives its state and sizes. Older drivers leave them zero.
  bool reports_qp_state = true;
  /// The provider whose other habits the device takes on, or empty for the plain device. Set it
  /// through like(). The device's name stays "soft", and it does not keep this view.
  std::string_view provider{};
  /// A new QP gets the lowest free number, so a destroyed QP's number comes back at once.
  bool reuse_qp_numbers = false;
  /// If false, making a CQ with a channel fails with EOPNOTSUPP, and so does arming.
  bool completion_events = true;

  /// The options that imitate a provider: bnxt_re, cxgb4, efa, erdma, hfi1, irdma, mana, mlx5,
  /// qedr, rxe or siw. The empty name gives the defaults. Throws Error for any other.
  [[nodiscard]] static SoftOptions like(std::string_view name);
};

/// What a software device has seen since it was made.
struct SoftCounts {
  std::uint64_t completions = 0;  ///< Polled.
  std::uint64_t arms = 0;
  std::uint64_t events = 0;  ///< Read from a channel.
  std::uint64_t acked_events = 0;
  std::uint64_t ack_calls = 0;
  /// Objects destroyed with more or fewer acks than events, where libibverbs would hang for ever.
  std::uint64_t ack_faults = 0;
  std::uint64_t open_cqs = 0;
  std::uint64_t open_channels = 0;
  std::uint64_t open_qps = 0;
  /// Calls that would have damaged the process on the imitated provider, such as the repeat of a
  /// refused ibv_destroy_cq on siw, or those that would deadlock or race with an extended poll on
  /// mlx5. The latter are polling again, resizing the CQ, and destroying or resetting one of its
  /// QPs; unless the CQ is single-threaded, so is posting to a full work queue. Here they do no
  /// damage.
  std::uint64_t harmful_calls = 0;
};

/// How a CQ of a software device was set up.
struct SoftCqSettings {
  unsigned vector = 0;
  unsigned moderation_count = 0;
  unsigned moderation_period_us = 0;
};

/// An in-process device. ibv_post_send, ibv_post_recv, ibv_post_srq_recv, ibv_poll_cq and
/// ibv_req_notify_cq work on it unchanged; for the other calls use the functions below.
///
/// Unlike the kernel's, its channels give one event from each CQ in rotation, and report EPOLLIN
/// rather than EPOLLERR when the device is dead.
///
/// Thread: any. Lifetime: a copyable handle. The device lives until the last handle and the last
/// object made on it are gone.
class SoftDevice {
 public:
  /// A new device, for Runtime::attach.
  explicit SoftDevice(const SoftOptions& options = {});
  /// The device behind `runtime.open("soft").context()`. Throws Error for a real context.
  explicit SoftDevice(ibv_context* context);

  [[nodiscard]] ibv_context* context() const noexcept;

  /// Adds an entry, with any status, as the adapter would. A full CQ overruns.
  void complete(ibv_cq* cq, const ibv_wc& entry) const;
  /// Raises IBV_EVENT_CQ_ERR, as if an entry had not fitted.
  void overrun(ibv_cq* cq) const;
  /// Raises any asynchronous event, such as IBV_EVENT_PORT_ERR. A fatal one also fails its QP.
  void raise(const ibv_async_event& event) const;
  /// The device dies: IBV_EVENT_DEVICE_FATAL is its last event, and every later call fails with
  /// EIO. A destroy call still frees its object.
  void kill() const;
  /// The adapter hangs. It takes posts until a work queue is full, and control calls, but it
  /// carries out, flushes and completes nothing, and raises no IBV_EVENT_QP_LAST_WQE_REACHED.
  /// Entries that are in a CQ can still be polled, and complete() and raise() still work.
  void hang() const;
  /// Ends a hang, and does all that is due. A QP that was destroyed meanwhile leaves no entries.
  void resume() const;
  /// The `nth` control call from now (1 is the next) fails with the errno value `error`, once.
  /// With `call`, such as "ibv_resize_cq", only calls of that name count. Calls that post, poll,
  /// arm or read an event count only when named. Zero cancels. Throws Error for an unknown name.
  void fail_call(unsigned nth, int error, const std::string& call = {}) const;
  /// Runs `hook` at the start of each ibv_req_notify_cq, on the thread that called it. A test can
  /// use this to add a completion just before the CQ is armed.
  void before_arming(std::function<void(ibv_cq*)> hook) const;

  [[nodiscard]] SoftCounts counts() const;
  [[nodiscard]] SoftCqSettings settings(ibv_cq* cq) const;

 private:
  std::shared_ptr<ibv_context> context_;
};

/// Opens a device by name, "soft" included, without a Runtime. Throws Error.
[[nodiscard]] std::shared_ptr<ibv_context> open_device(const std::string& name);

// Each of these is the libibverbs call of the same name, with its arguments and its way of
// failing, for a software device or a real one.
ibv_pd* alloc_pd(ibv_context* context);
int dealloc_pd(ibv_pd* pd);
ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access);
int dereg_mr(ibv_mr* mr);
ibv_comp_channel* create_comp_channel(ibv_context* context);
int destroy_comp_channel(ibv_comp_channel* channel);
ibv_cq* create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                  int vector);
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes);
int destroy_cq(ibv_cq* cq);
int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context);
void ack_cq_events(ibv_cq* cq, unsigned count);
ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes);
int destroy_srq(ibv_srq* srq);
ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes);
int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
int destroy_qp(ibv_qp* qp);
int get_async_event(ibv_context* context, ibv_async_event* event);
void ack_async_event(ibv_context* context, ibv_async_event* event);

/// Connects two new RC QPs of one device to each other, on its first active port. Without
/// `gid_index` it finds a GID that works. Throws Error, also on iWARP, where only rdma_cm connects.
/// A send on these QPs waits without limit for a receive. On Soft-RoCE a request to a dead peer
/// does so too, until its QP is moved to the error state.
void connect(ibv_qp* first, ibv_qp* second, std::optional<unsigned> gid_index = {});
/// Does the same on `port`, if that is not empty.
void connect(ibv_qp* first, ibv_qp* second, std::optional<unsigned> gid_index,
             std::optional<unsigned> port);

}  // namespace cqrt::testing
