#pragma once

// Testing a C daemon without an adapter: the software device, its faults, and the verbs control
// calls in a form that works on it as well as on a real device. ibv_post_send, ibv_post_recv,
// ibv_post_srq_recv, ibv_poll_cq and ibv_req_notify_cq work on it unchanged.
//
// The rules of <cqrt/cqrt_c.h> hold. Thread: any. Lifetime: a software device lives until its
// handle and the last object made on it are gone.

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C.

#include <cqrt/cqrt_c.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cqrt_soft cqrt_soft;

/// How a software device behaves where real ones differ.
enum cqrt_soft_flags {
  /// Arming a CQ that holds entries raises an event at once. Soft-RoCE waits for the next entry.
  CQRT_SOFT_EVENT_ON_ARMING_NON_EMPTY = 1,
  /// A QP on an SRQ raises no IBV_EVENT_QP_LAST_WQE_REACHED when it enters the error state.
  CQRT_SOFT_NO_LAST_WQE_EVENT = 2,
  /// A receive posted in the error state waits for another modify, as on Soft-RoCE.
  CQRT_SOFT_HOLD_LATE_RECEIVES = 4,
  /// CQs accept event moderation. The setting is recorded, and delays nothing.
  CQRT_SOFT_MODERATION = 8,
  /// CQs count against RLIMIT_MEMLOCK, at 64 bytes an entry, as on mlx5.
  CQRT_SOFT_CQS_LOCK_MEMORY = 16,
  /// Querying a QP leaves its state and sizes zero, as older drivers do.
  CQRT_SOFT_HIDE_QP_STATE = 32,
  /// A new QP gets the lowest free number, so a destroyed QP's number comes back at once.
  CQRT_SOFT_REUSE_QP_NUMBERS = 64,
  /// Making a CQ with a channel fails with EOPNOTSUPP, and so does arming.
  CQRT_SOFT_NO_COMPLETION_EVENTS = 128
};

typedef struct cqrt_soft_options {
  size_t struct_size;
  unsigned vectors;    ///< 4 if zero.
  unsigned max_depth;  ///< Of a CQ; 2^22 if zero.
  uint32_t flags;      ///< Of enum cqrt_soft_flags.
  /// How long a destroy call waits for missing acks before it counts a fault; 30 s if zero.
  unsigned ack_timeout_ms;
  /// The provider to imitate: bnxt_re, cxgb4, efa, erdma, hfi1, irdma, mana, mlx5, qedr, rxe or
  /// siw. Its settings replace the defaults, and the fields above apply on top of them. NULL or
  /// empty for the plain device.
  const char* provider;
} cqrt_soft_options;

/// What a software device has seen since it was made.
typedef struct cqrt_soft_counts {
  size_t struct_size;
  uint64_t completions;  ///< Polled.
  uint64_t arms;
  uint64_t events;  ///< Read from a channel.
  uint64_t acked_events;
  uint64_t ack_calls;
  /// Objects destroyed with more or fewer acks than events, where libibverbs would hang for ever.
  uint64_t ack_faults;
  uint64_t open_cqs;
  uint64_t open_channels;
  uint64_t open_qps;
  /// Calls that would have damaged the process on the imitated provider, such as the repeat of a
  /// refused ibv_destroy_cq on siw. Here they do no damage.
  uint64_t harmful_calls;
} cqrt_soft_counts;

/// A new device, for cqrt_device_attach. `options` may be NULL.
int cqrt_soft_create(const cqrt_soft_options* options, cqrt_soft** soft);
/// A handle to the device behind a context that was opened as "soft".
int cqrt_soft_of(struct ibv_context* context, cqrt_soft** soft);
void cqrt_soft_release(cqrt_soft* soft);
struct ibv_context* cqrt_soft_context(const cqrt_soft* soft);

/// Adds an entry, with any status, as the adapter would. A full CQ overruns.
int cqrt_soft_complete(const cqrt_soft* soft, struct ibv_cq* cq, const struct ibv_wc* entry);
/// Raises any asynchronous event. IBV_EVENT_CQ_ERR overruns its CQ, and a fatal one fails its QP.
int cqrt_soft_raise(const cqrt_soft* soft, const struct ibv_async_event* event);
/// The device dies: IBV_EVENT_DEVICE_FATAL is its last event, and every later call fails with EIO.
int cqrt_soft_kill(const cqrt_soft* soft);
/// The adapter hangs. It takes posts until a work queue is full, and control calls, but it carries
/// out, flushes and completes nothing, and raises no IBV_EVENT_QP_LAST_WQE_REACHED.
int cqrt_soft_hang(const cqrt_soft* soft);
/// Ends a hang, and does all that is due. A QP that was destroyed meanwhile leaves no entries.
int cqrt_soft_resume(const cqrt_soft* soft);
/// The `nth` control call from now (1 is the next; 0 cancels) fails once, with the positive errno
/// value `error`. With `call`, such as "ibv_resize_cq", only calls of that name count. Calls that
/// post, poll, arm or read an event count only when named.
int cqrt_soft_fail_call(const cqrt_soft* soft, unsigned nth, int error, const char* call);
int cqrt_soft_get_counts(const cqrt_soft* soft, cqrt_soft_counts* out);

/// Connects two new RC QPs of one device to each other, on its first active port. With a negative
/// `gid_index` it finds a GID that works.
int cqrt_testing_connect(struct ibv_qp* first, struct ibv_qp* second, int gid_index);

// Each of these is the libibverbs call of the same name, with its arguments, its rules and its way
// of failing, for a software device or a real one.
struct ibv_pd* cqrt_testing_alloc_pd(struct ibv_context* context);
int cqrt_testing_dealloc_pd(struct ibv_pd* pd);
struct ibv_mr* cqrt_testing_reg_mr(struct ibv_pd* pd, void* address, size_t length,
                                   unsigned access);
int cqrt_testing_dereg_mr(struct ibv_mr* mr);
struct ibv_cq* cqrt_testing_create_cq(struct ibv_context* context, int depth, void* cq_context,
                                      struct ibv_comp_channel* channel, int vector);
struct ibv_cq_ex* cqrt_testing_create_cq_ex(struct ibv_context* context,
                                            struct ibv_cq_init_attr_ex* attributes);
int cqrt_testing_destroy_cq(struct ibv_cq* cq);
struct ibv_srq* cqrt_testing_create_srq(struct ibv_pd* pd, struct ibv_srq_init_attr* attributes);
int cqrt_testing_destroy_srq(struct ibv_srq* srq);
struct ibv_qp* cqrt_testing_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* attributes);
int cqrt_testing_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attributes, int mask);
int cqrt_testing_destroy_qp(struct ibv_qp* qp);
int cqrt_testing_get_async_event(struct ibv_context* context, struct ibv_async_event* event);
void cqrt_testing_ack_async_event(struct ibv_context* context, struct ibv_async_event* event);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)
