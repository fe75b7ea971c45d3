#pragma once

// cqrt for C11 and C++14, with a stable ABI. The software device is in <cqrt/testing_c.h>.
//
// Errors. A call that can fail returns a negative errno value, and cqrt_last_error() has the text.
// A failed call stores NULL in any handle that it was to make, and never runs the callbacks that
// you gave it. Passing a NULL handle gives -EINVAL, or zero from a call that cannot fail. These are
// the values that cqrt itself gives:
//
//   EINVAL     a bad config, option or argument   EOVERFLOW     the CQ overran
//   E2BIG      an option that this cqrt lacks     ECONNABORTED  a QP of this queue failed
//   ENODEV     no such device, or it has died     EINTR         a C++ callback threw
//   ECANCELED  the queue or runtime has closed    EBUSY         QPs still use the CQ
//   ETIMEDOUT  a time limit passed                EDEADLK       the call would wait for itself
//   ECHILD     called in a child of fork()
//
// Structs. Set `struct_size` to the struct's sizeof, and zero all that you do not set: zero always
// means the default. Structs without that field never change.
//
// Threads and lifetimes. Unless a call says otherwise, any thread may make it, callbacks included;
// its handles must stay valid until it returns; and it copies the structs, strings and arrays that
// it is given. Do not cancel a thread that is in a call, or longjmp out of a callback.

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C.

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CQRT_VERSION_MAJOR 0
#define CQRT_VERSION_MINOR 1
#define CQRT_VERSION_PATCH 0

typedef struct cqrt_config cqrt_config;
typedef struct cqrt_runtime cqrt_runtime;
typedef struct cqrt_core cqrt_core;
typedef struct cqrt_subscription cqrt_subscription;
typedef struct cqrt_device cqrt_device;
typedef struct cqrt_queue cqrt_queue;
typedef struct cqrt_stats cqrt_stats;

/// A setting for which zero is a value of its own. Write `.core = CQRT_SET(0)`.
typedef struct cqrt_optional {
  uint64_t is_set;
  uint64_t value;
} cqrt_optional;

#define CQRT_SET(value) \
  { 1, (uint64_t)(value) }

typedef void (*cqrt_callback)(void* user);

/// The version of the loaded library, such as "0.1.0". Thread: any. Lifetime: static.
const char* cqrt_version(void);

/// The text of this thread's latest failure: the object, the cause and the cure. Never NULL.
/// Thread: each has its own. Lifetime: until this thread's next failed call.
const char* cqrt_last_error(void);

// Config: where the threads go and how they wait. The fields are those of the YAML file.
//
// Thread: any number of readers, or one writer. Lifetime: a runtime takes a copy.

enum cqrt_wait_mode { CQRT_WAIT_ADAPTIVE = 0, CQRT_WAIT_EVENT = 1, CQRT_WAIT_BUSY = 2 };

enum cqrt_pool_mode { CQRT_POOL_PER_CORE = 0, CQRT_POOL_SHARED = 1 };

enum cqrt_log_level {
  CQRT_LOG_TRACE = 0,
  CQRT_LOG_DEBUG = 1,
  CQRT_LOG_INFO = 2,
  CQRT_LOG_WARNING = 3,
  CQRT_LOG_ERROR = 4,
  CQRT_LOG_OFF = 5
};

/// The top-level keys.
typedef struct cqrt_settings {
  size_t struct_size;
  const char* device;
  cqrt_optional wait;  ///< An enum cqrt_wait_mode.
  cqrt_optional max_spin_ns;
  cqrt_optional budget;
  cqrt_optional ack_batch;
  cqrt_optional log_level;  ///< An enum cqrt_log_level.
  cqrt_optional all_cores;  ///< 1 for `cores: all`, or 0.
  cqrt_optional moderation_count;
  cqrt_optional moderation_period_us;
  cqrt_optional stall_limit_ns;
  const char* stats_socket;
} cqrt_settings;

/// One entry under `cores`.
typedef struct cqrt_core_entry {
  size_t struct_size;
  const char* group;
  const unsigned* cpus;
  size_t cpu_count;
  cqrt_optional numa;
  const char* near;
  cqrt_optional count;
  cqrt_optional workers;
  const unsigned* worker_cpus;
  size_t worker_cpu_count;
  cqrt_optional pool;  ///< An enum cqrt_pool_mode.
  cqrt_optional wait;  ///< An enum cqrt_wait_mode.
  cqrt_optional max_spin_ns;
  cqrt_optional budget;
  cqrt_optional ack_batch;
  cqrt_optional vector;
  cqrt_optional moderation_count;
  cqrt_optional moderation_period_us;
} cqrt_core_entry;

/// The default config: one core near the device, with one worker if a second CPU is allowed.
int cqrt_config_create(cqrt_config** config);
/// Reads a YAML file, or only its top-level key `section` if that is not NULL. The error's text
/// lists every fault with its line and column.
int cqrt_config_load(const char* path, const char* section, cqrt_config** config);
/// Does the same as cqrt_config_load, for YAML text.
int cqrt_config_parse(const char* yaml, const char* section, cqrt_config** config);
void cqrt_config_destroy(cqrt_config* config);

/// Changes the settings whose fields are set or not NULL. If the call fails, it changes nothing.
/// cqrt_runtime_create checks later that the values make sense together.
int cqrt_config_set(cqrt_config* config, const cqrt_settings* settings);
int cqrt_config_add_entry(cqrt_config* config, const cqrt_core_entry* entry);
void cqrt_config_clear_entries(cqrt_config* config);

// Lifetime: the strings and arrays that these give last until the config is changed or destroyed.
int cqrt_config_get(const cqrt_config* config, cqrt_settings* settings);
size_t cqrt_config_entry_count(const cqrt_config* config);
int cqrt_config_get_entry(const cqrt_config* config, size_t index, cqrt_core_entry* entry);

// Runtime: owns the threads, completion channels and CQs.

/// Lifetime: `user` is in use until cqrt_runtime_destroy returns, or cqrt_runtime_create fails.
typedef struct cqrt_runtime_options {
  size_t struct_size;
  void* user;
  /// How many cores to make that have no thread. The host (your program) drives them with
  /// cqrt_core_poll. They are in the group "host", and are numbered after the config's cores. If
  /// the config lists no cores, they replace its default core.
  size_t host_cores;
  /// Runs once on each core's pinned thread. Return 0, or an errno value of either sign to make
  /// cqrt_runtime_create fail with it. On a core that the host drives, it runs in the first poll,
  /// and a failure is only logged.
  int (*on_start)(void* user, const cqrt_core* core);
  /// Runs after each turn's handlers, posted functions and timers, and before the core sleeps, so
  /// it is the place to ring doorbells. A callback that runs in the core's pool is followed by a
  /// turn too. Return true if you found work, to keep the core awake.
  bool (*on_turn)(void* user, const cqrt_core* core);
  /// Runs once on each core that started, after its last other callback.
  void (*on_exit)(void* user, const cqrt_core* core);
  /// Gets the log lines in place of standard error, one at a time, on the log thread. A line has no
  /// newline, is valid only during the call, and may contain '%'.
  void (*on_log)(void* user, enum cqrt_log_level level, const char* line);
} cqrt_runtime_options;

/// Starts and pins the threads. `config` and `options` may be NULL. `*runtime` is stored first, so
/// that the hooks may use it.
int cqrt_runtime_create(const cqrt_config* config, const cqrt_runtime_options* options,
                        cqrt_runtime** runtime);

/// Closes every queue, waits for each `on_closed` and joins the threads. While it waits, it polls
/// the cores that the host drives. You must still free your device, queue and subscription handles.
///
/// Thread: any but the runtime's own. There it would wait for itself, so it aborts the process.
void cqrt_runtime_destroy(cqrt_runtime* runtime);

size_t cqrt_runtime_core_count(const cqrt_runtime* runtime);
/// Returns NULL if there is no such core. Lifetime: the pointer is valid until the runtime is
/// destroyed, and so is the one that a hook gets.
const cqrt_core* cqrt_runtime_core(const cqrt_runtime* runtime, size_t index);

// Core: one of the runtime's polling loops. One round of the loop is a turn. The core's callbacks
// run on its thread, never at the same time as each other or as a CQRT_DISPATCH_CORE handler. They
// must not block.
//
// Thread: any. Lifetime: see cqrt_runtime_core and cqrt_core_copy.

/// Makes a handle that may outlive the runtime; calls on it then fail with -ECANCELED.
int cqrt_core_copy(const cqrt_core* core, cqrt_core** copy);
void cqrt_core_release(cqrt_core* copy);

unsigned cqrt_core_index(const cqrt_core* core);
int cqrt_core_cpu(const cqrt_core* core);   ///< -1 if the host drives it.
int cqrt_core_numa(const cqrt_core* core);  ///< -1 if the host drives it.
bool cqrt_core_host_driven(const cqrt_core* core);
/// Lifetime: the string lasts as long as the handle.
const char* cqrt_core_group(const cqrt_core* core);
/// Returns how many workers its pool has, and stores their CPUs if `cpus` is not NULL. Lifetime:
/// the array lasts as long as the handle.
size_t cqrt_core_workers(const cqrt_core* core, const unsigned** cpus);

/// Returns the index of the core that this thread is working for. There is one on a core's own
/// thread, and in a callback that a worker runs for one of its queues. Elsewhere it gives -ENOENT.
/// In the callbacks of a movable queue that is away, it is the core that has borrowed the queue.
int cqrt_this_core(void);

/// Calls `function` on this thread. In a callback that runs in a pool, the pool's idle workers help
/// meanwhile, so that the oneTBB algorithms that `function` uses spread over the pool's CPUs. Calls
/// may be nested. If `function` is written in C++ and throws, the call gives -EINTR.
int cqrt_parallel(cqrt_callback function, void* user);

/// Runs `function` exactly once, in the order posted. Lifetime: it is the last to use `user`.
int cqrt_core_post(const cqrt_core* core, cqrt_callback function, void* user);

// Timers and watches. `*subscription` is stored before the callback can run. If `subscription` is
// NULL, you cannot cancel the work, which goes on until it is done or the runtime ends.
//
// Lifetime: `release`, if not NULL, runs once after the last use of `user`: when the work is done
// or cancelled, or the runtime ends. It runs either on the core, or on the calling thread before
// the call that sets up the work returns.

/// Runs `function` once, no sooner than `delay_ns` from now.
int cqrt_core_after(const cqrt_core* core, int64_t delay_ns, cqrt_callback function, void* user,
                    cqrt_callback release, cqrt_subscription** subscription);
/// Runs `function` every `period_ns`. Periods that were missed are skipped.
int cqrt_core_every(const cqrt_core* core, int64_t period_ns, cqrt_callback function, void* user,
                    cqrt_callback release, cqrt_subscription** subscription);
/// Calls `function` for as long as `fd` is ready. `events` are epoll's, such as EPOLLIN. An fd can
/// have only one watch on each core, and must stay open until that watch is cancelled.
int cqrt_core_watch(const cqrt_core* core, int fd, uint32_t events,
                    void (*function)(void* user, uint32_t events), void* user,
                    cqrt_callback release, cqrt_subscription** subscription);

/// Cancels the work and frees the handle. After this returns, the callback does not start again,
/// and you may close a watched fd. If the callback is running, this waits for it, unless you call
/// from one of cqrt's threads.
///
/// Thread: any, the callback included. Lifetime: call this or cqrt_subscription_detach once for
/// each handle, even if its timer has already fired. You may do so after the runtime is gone.
void cqrt_subscription_cancel(cqrt_subscription* subscription);
/// Frees the handle, and leaves the work to go on.
void cqrt_subscription_detach(cqrt_subscription* subscription);

/// For a core that the host drives: returns an fd that is readable whenever cqrt_core_poll has work
/// to do. Watch it level-triggered, and never read or close it.
int cqrt_core_fd(const cqrt_core* core);
/// Runs one turn of a core that the host drives, and returns how many completions it took, which is
/// at most `budget`. With a timeout other than zero, it first sleeps until there is work, that much
/// time has passed or a signal has come. A negative timeout has no limit. The call does nothing
/// while another is taking a turn. It gives -ECANCELED once the runtime has ended, and in a child
/// of fork().
int cqrt_core_poll(const cqrt_core* core, unsigned budget, int64_t timeout_ns);

// Device: an ibv_context that queues can be created on.
//
// Thread: any. Lifetime: a handle may outlive the runtime.

/// A copy of an asynchronous event. Fields that do not apply to `type` are zero. The event no
/// longer keeps its object alive, so use a pointer only if you know that you have not destroyed it.
typedef struct cqrt_device_event {
  size_t struct_size;
  enum ibv_event_type type;
  unsigned port;
  struct ibv_qp* qp;
  uint64_t qp_num;
  void* qp_context;
  struct ibv_cq* cq;
  struct ibv_srq* srq;
  struct ibv_wq* wq;
} cqrt_device_event;

enum cqrt_device_flags {
  /// Hands a borrowed context's async fd to cqrt. Otherwise you read it and call
  /// cqrt_device_forward. cqrt always reads the events of a device that it opened.
  CQRT_DEVICE_READ_EVENTS = 1
};

typedef struct cqrt_device_options {
  size_t struct_size;
  void* user;
  /// Gets every asynchronous event, already acked and in order, on the event thread. Keep it
  /// short, because later events and retirements wait for it. `event` is valid only during the
  /// call. The first call may come before the device's handle has been stored.
  void (*on_event)(void* user, const cqrt_device_event* event);
  /// Runs once, on any thread, after the last use of `user`: when the device's handles and queues
  /// are gone, or the runtime is. Set it only together with `on_event`.
  cqrt_callback release;
  uint64_t flags;  ///< Of enum cqrt_device_flags.
} cqrt_device_options;

/// Opens a new context on the device of that name, or a software device for "soft". If `name` is
/// NULL, it opens the config's `device`, or else the first RDMA device. `options` may be NULL.
int cqrt_device_open(cqrt_runtime* runtime, const char* name, const cqrt_device_options* options,
                     cqrt_device** device);
/// Borrows a context, which must outlive the handle and its queues. If an `on_closed` gave an
/// error, a CQ still exists, so the context must outlive the runtime too. Attaching a context that
/// is still attached gives another handle to the same device, with its first options. That call
/// fails if it sets `on_event`, or sets CQRT_DEVICE_READ_EVENTS when the first did not.
int cqrt_device_attach(cqrt_runtime* runtime, struct ibv_context* context,
                       const cqrt_device_options* options, cqrt_device** device);
/// Frees the handle. When the last is gone and the last queue has closed, cqrt closes a context
/// that it opened. So keep a handle for as long as your own PDs and QPs use the context.
/// Freeing the last waits for a call of `on_event` that is under way.
void cqrt_device_release(cqrt_device* device);

struct ibv_context* cqrt_device_context(const cqrt_device* device);
/// Lifetime: the string lasts as long as the handle.
const char* cqrt_device_name(const cqrt_device* device);
/// Passes on an event that you read from a borrowed context. Call it in place of
/// ibv_ack_async_event. It does not block. If it fails, it has not acked the event, and you must.
int cqrt_device_forward(const cqrt_device* device, const struct ibv_async_event* event);

// Queue: one CQ, which belongs to one core.
//
// Thread: any, the queue's own callbacks included. Lifetime: a handle is valid until
// cqrt_queue_destroy. After that it is still valid inside the queue's callbacks, and for as long as
// you hold a reference from cqrt_queue_ref. A valid handle is safe to use after the queue has
// closed and after the runtime is gone; calls then give -ECANCELED.

/// The completions that one poll of a queue gave: one or more, in CQ order, and not copied.
/// Lifetime: until the handler returns.
typedef struct cqrt_batch {
  size_t struct_size;
  const struct ibv_wc* entries;
  size_t count;
  cqrt_queue* queue;
} cqrt_batch;

/// A CQ overrun, a failed QP or a dead device. Lifetime: until the callback returns.
typedef struct cqrt_error {
  size_t struct_size;
  int64_t code;  ///< A negative errno value.
  const char* text;
  const cqrt_device_event* event;  ///< The event behind it, which tells which QP failed; or NULL.
} cqrt_error;

/// Where a queue's callbacks run.
enum cqrt_dispatch {
  CQRT_DISPATCH_POOL = 0,     ///< On the core's workers, if any; one at a time, in order.
  CQRT_DISPATCH_CORE = 1,     ///< On the core's thread, so its handlers can share state.
  CQRT_DISPATCH_PARALLEL = 2  ///< Like POOL, but batches may overlap. Other callbacks run alone.
};

enum cqrt_queue_flags {
  /// The handler may block, so creation fails unless it would run on a worker.
  CQRT_QUEUE_MAY_BLOCK = 1,
  /// Lets an idle core of the same group run the queue's callbacks while its own core cannot keep
  /// up. They still run one at a time and in order, but must not use state that belongs to one
  /// core. Queues made `with` each other move together, and only if all of them are movable. If
  /// cqrt chooses the core, it takes the one with the least measured load.
  CQRT_QUEUE_MOVABLE = 2,
  /// For a wait object: the thread in cqrt_queue_wait polls the CQ itself, and the kernel wakes it
  /// with no thread between. The queue gets a completion channel of its own, which costs an fd.
  CQRT_QUEUE_DIRECT = 4
};

/// Lifetime: `on_closed` is the last use of `user`, and may free it.
typedef struct cqrt_queue_options {
  size_t struct_size;
  void* user;
  /// The handler. A queue without one is a wait object, which you read with cqrt_queue_wait.
  void (*on_completions)(void* user, const cqrt_batch* batch);
  /// If this is NULL, cqrt logs the queue's errors.
  void (*on_error)(void* user, cqrt_queue* queue, const cqrt_error* error);
  /// Runs once, after all other callbacks. An error means that cqrt could not destroy the CQ yet,
  /// and will do so once it can. -EBUSY means that QPs still use the CQ, and -ETIMEDOUT that you
  /// have read one of the CQ's async events and have not acked it.
  void (*on_closed)(void* user, cqrt_queue* queue, int error);
  const char* name;  ///< For logs and errors.
  /// Must cover every request that can be outstanding on the CQ, unsignalled sends included: an
  /// overrun loses completions for good. 256 if zero.
  unsigned depth;
  unsigned budget;    ///< Completions per turn. Zero means the core's budget.
  uint32_t dispatch;  ///< An enum cqrt_dispatch.
  uint32_t flags;     ///< Of enum cqrt_queue_flags.
  // Set at most one of these three to choose the core. By default, cqrt picks the core with the
  // fewest queues among those near the device.
  const char* group;
  cqrt_optional core;
  const cqrt_queue* with;  ///< Use that queue's core. The two queues' callbacks never overlap.
} cqrt_queue_options;

/// Creates the CQ on the calling thread, and never waits for a core. `options` may be NULL.
/// `*queue` is stored before any callback runs.
int cqrt_queue_create(cqrt_runtime* runtime, const cqrt_device* device,
                      const cqrt_queue_options* options, cqrt_queue** queue);

/// Closes the queue, drops the completions that have not reached the handler, and gives up the
/// creator's reference. Call it once for each queue; `on_closed` is a good place. It waits for
/// `on_closed`, with two exceptions. Inside any of cqrt's callbacks it does not wait. If the host
/// drives the queue's core, it waits only for a turn that is under way, and a later poll runs
/// `on_closed`.
void cqrt_queue_destroy(cqrt_queue* queue);

/// Keeps the handle valid until cqrt_queue_unref, even if the queue closes. Returns `queue`.
cqrt_queue* cqrt_queue_ref(cqrt_queue* queue);
void cqrt_queue_unref(cqrt_queue* queue);

/// The CQ to give to your QPs as `send_cq` and `recv_cq`. Never poll, arm, resize or destroy it
/// yourself. Returns NULL once a closing queue has run its last handler.
struct ibv_cq* cqrt_queue_cq(const cqrt_queue* queue);
/// Lifetime: the string lasts as long as the handle.
const char* cqrt_queue_name(const cqrt_queue* queue);
/// An index for cqrt_runtime_core. It stays the same while a movable queue is away.
unsigned cqrt_queue_core(const cqrt_queue* queue);

/// Starts to close the queue and returns at once. Pending retirements and fences finish first. Then
/// cqrt delivers what is in the CQ, destroys the CQ, and runs `on_closed` last.
void cqrt_queue_close(const cqrt_queue* queue);

// When one of the next four calls succeeds, each of its callbacks runs exactly once, where the
// handler runs and never at the same time as the handler. Lifetime: the last callback is the last
// to use `user`.

/// Ends a QP of any type, on any provider. It retires the QP where the provider allows that, calls
/// `destroy_qp`, and calls `released` when the device has done with the QP's buffers and no handler
/// will see another of its completions. Stop posting to the QP first. `limit_ns` is that of
/// cqrt_queue_retire.
int cqrt_queue_release(const cqrt_queue* queue, struct ibv_qp* qp, int64_t limit_ns,
                       void (*destroy_qp)(void* user, struct ibv_qp* qp), cqrt_callback released,
                       void* user);

/// Moves `qp` to the error state and calls `done` when the QP's last completion has been handled,
/// both on this queue and on the QP's other queue, if it has two. Stop posting to the QP first, and
/// keep it alive until `done` runs.
///
/// If `done` gets no error, the QP and its buffers are safe to release. If it gets one, the CQs may
/// still hold completions of the QP. Destroy the QP, fence each of its queues, and release the
/// buffers when the fences are done. A queue that is closing may refuse the fence; wait for that
/// queue's `on_closed` instead. The error is -EOPNOTSUPP if the provider cannot confirm a drain,
/// and -ETIMEDOUT if the device did not confirm it within `limit_ns`. A limit of zero means 5 s.
int cqrt_queue_retire(const cqrt_queue* queue, struct ibv_qp* qp, int64_t limit_ns,
                      void (*done)(void* user, int error), void* user);
/// Calls `done` when everything now in the CQ has been handled. A queue that is paused by held
/// leases is not polled, so its fence waits. Drop the leases first: if only `done` drops them, it
/// never runs. A closing queue refuses a fence, except while a retirement is pending or from that
/// retirement's callback.
int cqrt_queue_fence(const cqrt_queue* queue, cqrt_callback done, void* user);
/// Runs `function`. A closing queue refuses this call under the same rule as a fence.
int cqrt_queue_post(const cqrt_queue* queue, cqrt_callback function, void* user);

/// Resizes the CQ on the calling thread. If the device refuses, the queue keeps its old depth.
int cqrt_queue_resize(const cqrt_queue* queue, unsigned depth);

/// Blocks until there are completions, copies out as many as fit and returns how many, which is
/// never zero. The queue must have no `on_completions`. A negative timeout has no limit. After a
/// close or a fault, calls return the completions that arrived before it, and then the error.
/// cqrt_queue_destroy also ends the wait, but the waiter must then hold its own cqrt_queue_ref.
///
/// Thread: on a core's thread, and in `on_event` or `on_log`, any timeout but zero gives -EDEADLK.
int cqrt_queue_wait(const cqrt_queue* queue, struct ibv_wc* entries, size_t capacity,
                    int64_t timeout_ns);

/// Owns the entries of a batch after its handler has returned. When a queue's leases hold `depth`
/// entries or more, the queue is paused: it is not polled until you drop some.
///
/// Thread: pass it by value to any thread, and drop exactly one copy. Lifetime: may outlive its
/// queue and the runtime.
typedef struct cqrt_lease {
  const struct ibv_wc* entries;
  size_t count;
  void* internal[6];
} cqrt_lease;

/// Keeps the entries valid until the lease is dropped, with no copy and no allocation.
/// Thread and lifetime: call it in the handler, with the handler's own `batch` pointer, not a copy.
cqrt_lease cqrt_batch_keep(const cqrt_batch* batch);
/// Gives the entries back and zeroes the lease. Does nothing to a zeroed one.
void cqrt_lease_drop(cqrt_lease* lease);

/// A callback for one request. Make it a member of your request's struct, and post with
/// `wr_id = cqrt_operation_id(&request->operation)`.
///
/// Thread: `on_complete` runs where the queue's handler does. Lifetime: the operation must stay in
/// place until then, and the callback may free it or post it again. Retire the QP before you close
/// the queue, so that every request completes. An overrun, a dead device or a failed retirement can
/// lose requests, and those get no callback. Keep your own list so that you can release them.
typedef struct cqrt_operation {
  void (*on_complete)(struct cqrt_operation* operation, const struct ibv_wc* entry);
} cqrt_operation;

// NOLINTNEXTLINE(clang-diagnostic-unused-function): only where the header is checked alone.
static inline uint64_t cqrt_operation_id(cqrt_operation* operation) { return (uintptr_t)operation; }

/// Use this as the `on_completions` of a queue where every wr_id is a cqrt_operation_id or zero. It
/// skips entries whose wr_id is zero, so give that to unsignalled sends, which complete only if
/// they fail. It ignores `user`. If a C++ callback throws, this finishes the batch and then
/// rethrows, so in that case only C++ code may call it from a handler of its own.
void cqrt_complete_operations(void* user, const cqrt_batch* batch);

// Statistics: totals since the queue or runtime was made. Each is exact, but they are not read at
// one instant. Reading them stops no core, and allocates.
//
// Thread: any. Lifetime: strings and arrays last as long as the handle that they came from, and a
// snapshot may outlive the runtime.

#define CQRT_STATUS_SLOTS 32

/// Who polls a queue. Its core lends a hot queue to the threads that serve it.
enum cqrt_holder {
  CQRT_HOLDER_CORE = 0,   ///< A core's own thread.
  CQRT_HOLDER_POOL = 1,   ///< A core's workers.
  CQRT_HOLDER_WAITER = 2  ///< The threads that call cqrt_queue_wait on a direct wait object.
};

typedef struct cqrt_queue_stats {
  size_t struct_size;
  uint64_t id;  ///< Unique in its runtime, which names need not be.
  const char* name;
  uint64_t completions;  ///< Polled from the CQ, not counting cqrt's own markers.
  /// Those of them that failed, by enum ibv_wc_status. The last slot also takes any above it.
  uint64_t errors[CQRT_STATUS_SLOTS];
  uint64_t events;              ///< Read from the completion channel.
  uint64_t ack_calls;           ///< Calls of ibv_ack_cq_events.
  uint64_t budget_exhaustions;  ///< Turns that used the whole budget.
  uint64_t stalls;              ///< Times that polling paused for a slow consumer or held leases.
  unsigned stalled;             ///< 1 if it is paused now.
  unsigned core;
  unsigned ring_fill;        ///< Batches that are polled and not yet handled.
  unsigned ring_size;        ///< The limit of `ring_fill`; zero if nothing is handed over.
  int64_t handoff_delay_ns;  ///< From poll to handler: a moving average.
  int64_t handler_time_ns;   ///< Time to handle one batch: a moving average.
  uint32_t holder;           ///< An enum cqrt_holder.
  unsigned holder_core;      ///< The core that the holder works for: `core`, unless it has moved.
  uint64_t loans;            ///< Times that it was lent to a pool or to waiters.
  uint64_t moves;            ///< Times that a movable queue went to another core, or came home.
} cqrt_queue_stats;

/// Taken from a sample of each queue's batches. Bucket i counts the values up to 2^i that fit no
/// earlier one. The last has no upper bound.
typedef struct cqrt_histogram {
  const uint64_t* buckets;
  size_t bucket_count;
  uint64_t sum;
} cqrt_histogram;

typedef struct cqrt_core_stats {
  size_t struct_size;
  unsigned index;
  int cpu;  ///< -1 if the host drives the core.
  const char* group;
  int64_t working_ns;
  int64_t spinning_ns;
  int64_t asleep_ns;
  uint64_t completions;  ///< Of all its queues, closed ones included.
  uint64_t wakeups;
  uint64_t empty_wakeups;  ///< Wakeups that found nothing to do.
  unsigned queues;
  unsigned hot_queues;     ///< Queues that the core's own thread polls on every turn.
  int64_t spin_window_ns;  ///< INT64_MAX for a core that never sleeps.
  cqrt_histogram batch_size;
  cqrt_histogram handoff_delay_ns;  ///< Pooled and movable queues only.
  cqrt_histogram handler_time_ns;
  size_t stuck_count;  ///< For cqrt_stats_get_stuck.
} cqrt_core_stats;

/// A callback that has held its thread for longer than the config's `stall_limit`, and still does.
typedef struct cqrt_stuck_callback {
  size_t struct_size;
  const char* queue;  ///< Empty for a core's post, timer, watch or hook.
  int64_t time_ns;    ///< It has been running for at least this long.
} cqrt_stuck_callback;

/// What belongs to no core and no queue.
typedef struct cqrt_runtime_stats {
  size_t struct_size;
  uint64_t dropped_log_lines;  ///< They came faster than the log's sink took them.
  int64_t on_event_stuck_ns;   ///< For how long a call has been stuck, or zero if none is.
  int64_t log_stuck_ns;        ///< The same for `on_log`, or a write to standard error.
} cqrt_runtime_stats;

int cqrt_queue_get_stats(const cqrt_queue* queue, cqrt_queue_stats* out);

/// Takes a snapshot of every core, and of the queues that have not finished closing, oldest first.
int cqrt_stats_create(const cqrt_runtime* runtime, cqrt_stats** stats);
void cqrt_stats_destroy(cqrt_stats* stats);
size_t cqrt_stats_core_count(const cqrt_stats* stats);
size_t cqrt_stats_queue_count(const cqrt_stats* stats);
int cqrt_stats_get_runtime(const cqrt_stats* stats, cqrt_runtime_stats* out);
int cqrt_stats_get_core(const cqrt_stats* stats, size_t index, cqrt_core_stats* out);
int cqrt_stats_get_queue(const cqrt_stats* stats, size_t index, cqrt_queue_stats* out);
int cqrt_stats_get_stuck(const cqrt_stats* stats, size_t core, size_t index,
                         cqrt_stuck_callback* out);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)
