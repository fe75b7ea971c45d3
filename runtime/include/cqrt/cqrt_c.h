#pragma once

// cqrt for C11 and C++14, with a stable ABI. The software device is in <cqrt/testing_c.h>.
//
// Errors. A call that can fail returns a negative errno value, and cqrt_last_error() has the text.
// A failed call stores NULL in any handle that it was to make, and never runs the callbacks that
// you gave it. Passing a NULL handle gives -EINVAL, or zero from a call that cannot fail. The calls
// that free a handle accept NULL. These are the values that cqrt itself gives:
//
//   EINVAL     a bad config, option or argument   EOVERFLOW     the CQ overran
//   E2BIG      an option that this cqrt lacks     ECONNABORTED  a QP of this queue failed
//   ENODEV     no such device, or it has died     EINTR         a C++ callback threw
//   ECANCELED  the queue or runtime has closed    EBUSY         QPs still use the CQ
//   ETIMEDOUT  a time limit passed                EDEADLK       the call would wait for itself
//   ECHILD     called in a child of fork()
//
// Structs. Set `struct_size` to the struct's sizeof, and zero all that you do not set: zero always
// means the default. Structs without that field never change. cqrt writes nothing past
// `struct_size`, and zeroes the fields that it does not know. A struct that it passes to a callback
// carries cqrt's own size.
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
#define CQRT_VERSION_MINOR 2
#define CQRT_VERSION_PATCH 0

typedef struct cqrt_config cqrt_config;
typedef struct cqrt_runtime cqrt_runtime;
typedef struct cqrt_core cqrt_core;
typedef struct cqrt_subscription cqrt_subscription;
typedef struct cqrt_device cqrt_device;
typedef struct cqrt_queue cqrt_queue;
typedef struct cqrt_entries cqrt_entries;
typedef struct cqrt_timer cqrt_timer;
typedef struct cqrt_shared_queues cqrt_shared_queues;
typedef struct cqrt_shared_receives cqrt_shared_receives;
typedef struct cqrt_endpoint cqrt_endpoint;
typedef struct cqrt_stats cqrt_stats;

/// A setting for which zero is a value of its own. Write `.core = CQRT_SET(0)`.
typedef struct cqrt_optional {
  uint64_t is_set;
  uint64_t value;
} cqrt_optional;

#define CQRT_SET(value) \
  { 1, (uint64_t)(value) }

typedef void (*cqrt_callback)(void* user);

/// The version of the loaded library, such as "0.2.0". Thread: any. Lifetime: static.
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
  cqrt_optional slow_limit_ns;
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

/// A call of a handler or another callback that waited and ran for longer than the config's
/// `slow_limit` in all.
typedef struct cqrt_slow_call {
  size_t struct_size;
  uint64_t queue_id;   ///< Zero for a core's post, timer, watch or hook.
  const char* queue;   ///< The queue's name.
  const char* thread;  ///< The name of the thread that ran it, such as "cqrt-pool0.1".
  /// For how long its queue stood in line for that thread, behind other queues. It is zero unless
  /// the queue is pooled or movable, and does not count the queue's own earlier calls. The entries
  /// of a lent queue may have arrived during that time, and so have waited less.
  int64_t waited_ns;
  int64_t ran_ns;
  int64_t ended_ns;  ///< Since 1970, by CLOCK_REALTIME.
} cqrt_slow_call;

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
  /// Gets every slow call, in place of a log line. It runs on the thread that made the call, as the
  /// last part of that call and under its rules, so it may run on several threads at once. `call`
  /// is valid until it returns.
  void (*on_slow)(void* user, const cqrt_slow_call* call);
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

/// Takes `wait`, `max_spin`, `budget`, `ack_batch`, `moderation`, `log_level`, `stall_limit` and
/// `slow_limit` from `config`, for open queues too, and waits for no core. If `config` is faulty,
/// or differs from the first one in any other key, this changes nothing, and the error names the
/// keys.
int cqrt_runtime_reconfigure(cqrt_runtime* runtime, const cqrt_config* config);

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
  /// are gone, or the runtime is. Set it only together with one of the two callbacks.
  cqrt_callback release;
  uint64_t flags;  ///< Of enum cqrt_device_flags.
  /// Makes each of the device's CQs in place of cqrt, say with mlx5dv_create_cq or efadv_create_cq,
  /// or returns NULL with errno set. cqrt has filled in the depth, the channel, the vector and the
  /// flags, to which you may add. It owns the CQ, and its `cq_context`. After a failure it may call
  /// again and ask for less. This runs inside the call that creates a queue.
  struct ibv_cq_ex* (*create_cq)(void* user, struct ibv_context* context,
                                 struct ibv_cq_init_attr_ex* attributes);
} cqrt_device_options;

/// Opens a new context on the device of that name, or a software device for "soft". The name may
/// add a port, as in "mlx5_0:1", or be that of a network interface. If `name` is NULL, it opens the
/// config's `device`, or else prefers an RDMA device with an active port. `options` may be NULL.
int cqrt_device_open(cqrt_runtime* runtime, const char* name, const cqrt_device_options* options,
                     cqrt_device** device);
/// Borrows a context, which must outlive the handle and its queues. If an `on_closed` gave an
/// error, a CQ still exists, so the context must outlive the runtime too. Attaching a context that
/// is still attached gives another handle to the same device, with its first options. That call
/// fails if it sets `on_event` or `create_cq`, or sets CQRT_DEVICE_READ_EVENTS when the first did
/// not.
int cqrt_device_attach(cqrt_runtime* runtime, struct ibv_context* context,
                       const cqrt_device_options* options, cqrt_device** device);
/// Frees the handle. When the last is gone and the last queue has closed, cqrt closes a context
/// that it opened. So keep a handle for as long as your own PDs and QPs use the context.
/// Freeing the last waits for a call of `on_event` that is under way.
void cqrt_device_release(cqrt_device* device);

struct ibv_context* cqrt_device_context(const cqrt_device* device);
/// Lifetime: the string lasts as long as the handle.
const char* cqrt_device_name(const cqrt_device* device);
/// The port that the name given to cqrt_device_open chose. If it chose none, this is the first port
/// that was active when the device was opened or attached, or else 1. It is 0 for NULL.
unsigned cqrt_device_port(const cqrt_device* device);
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
  CQRT_QUEUE_DIRECT = 4,
  /// For `on_entries`: asks the adapter for the time of each completion. The stats then show how
  /// long completions wait in the CQ. It is no error if the adapter has no timestamps.
  CQRT_QUEUE_TIMESTAMPS = 8
};

/// Lifetime: `on_closed` is the last use of `user`, and may free it.
typedef struct cqrt_queue_options {
  size_t struct_size;
  void* user;
  /// The handler. A queue with neither this nor `on_entries` is a wait object, which you read with
  /// cqrt_queue_wait.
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
  /// The handler, in place of `on_completions`, for entries that are read in the CQ and not copied.
  /// It must not destroy or reset a QP of the queue. Elsewhere, do that only through
  /// cqrt_queue_release, or after a cqrt_queue_retire that had no error. `entries` is valid until
  /// it returns.
  void (*on_entries)(void* user, cqrt_queue* queue, cqrt_entries* entries);
} cqrt_queue_options;

/// Moves on to the next entry, or returns NULL at the end. Read the result's `wr_id` and `status`,
/// and its other fields with ibv_wc_read_opcode, _vendor_err, _byte_len, _imm_data, _qp_num,
/// _src_qp and _wc_flags. It may only imitate a CQ, so never poll it. A later call of the handler
/// gets the entries that this one has not asked for.
///
/// Thread and lifetime, also of the next two: the handler's. The result lasts until the next call.
struct ibv_cq_ex* cqrt_entries_next(cqrt_entries* entries);
/// Whether that result is the CQ itself, on which a vendor's calls work too.
bool cqrt_entries_in_place(const cqrt_entries* entries);
/// When that entry completed, in nanoseconds of the adapter's own clock. It is -1 unless the queue
/// asked for timestamps, the adapter has them, and the request succeeded.
int64_t cqrt_entries_timestamp(const cqrt_entries* entries);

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
/// Whether `on_entries` can read the CQ in place. If not, it reads copies.
bool cqrt_queue_in_place(const cqrt_queue* queue);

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

/// Resizes the CQ on the calling thread. If the device refuses, the queue keeps its old depth. A
/// queue that is read in place refuses, except in the callback of a post or fence of its own.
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

// Timer: a time-out of your own protocol. Its callback runs where its queue's handler runs, and
// never at the same time. It does not fire once the queue is closing. Only creating it allocates.
//
// Thread: any, its own callback included. Lifetime: may outlive its queue and the runtime. `user`
// is in use until cqrt_timer_destroy returns.

/// Makes a timer that is not started.
int cqrt_timer_create(const cqrt_queue* queue, cqrt_callback function, void* user,
                      cqrt_timer** timer);
/// Cancels the timer, as cqrt_timer_cancel does, and frees it.
void cqrt_timer_destroy(cqrt_timer* timer);
/// Has the callback run once, no sooner than `delay_ns` from now. This replaces an earlier start
/// that has not fired. Gives -ECANCELED if the queue is closing.
int cqrt_timer_start(cqrt_timer* timer, int64_t delay_ns);
/// Returns whether the timer was started and had not fired. If the callback is running on another
/// thread, this waits for it.
bool cqrt_timer_cancel(cqrt_timer* timer);

// Shared queues: the queues that many endpoints share. cqrt reserves room on a CQ for all that an
// endpoint can have outstanding, so no CQ can overrun, and adds a queue when the others are full.
//
// Thread: any, their callbacks included. Lifetime: a handle may outlive the runtime.

/// The fields after the callbacks have the meaning that they have in cqrt_queue_options.
/// Lifetime: `on_closed` is the last use of `user`, and may free it.
typedef struct cqrt_shared_queues_options {
  size_t struct_size;
  void* user;
  /// Gets the errors of every queue, so it may run on several threads at once. If this is NULL,
  /// cqrt logs them.
  void (*on_error)(void* user, const cqrt_error* error);
  /// Runs once, after all other callbacks, when every endpoint and queue has closed. If there is no
  /// queue to wait for, it runs inside cqrt_shared_queues_close or cqrt_shared_queues_destroy.
  cqrt_callback on_closed;
  const char* name;   ///< The queues are named NAME-0, NAME-1 and so on.
  uint32_t dispatch;  ///< An enum cqrt_dispatch, but not CQRT_DISPATCH_PARALLEL.
  uint32_t flags;     ///< Of enum cqrt_queue_flags, but not CQRT_QUEUE_DIRECT.
  const char* group;
  cqrt_optional core;
} cqrt_shared_queues_options;

/// Creates no queue yet. `options` may be NULL.
int cqrt_shared_queues_create(cqrt_runtime* runtime, const cqrt_device* device,
                              const cqrt_shared_queues_options* options,
                              cqrt_shared_queues** queues);
/// Closes every endpoint and then the queues, losing no completion. Returns at once.
void cqrt_shared_queues_close(const cqrt_shared_queues* queues);
/// Closes them and frees the handle. It waits for `on_closed`, except inside any of cqrt's
/// callbacks and for cores that the host drives.
void cqrt_shared_queues_destroy(cqrt_shared_queues* queues);

// Shared receives: an SRQ and its registered memory. It refills itself as messages are dropped. If
// it runs low, it counts that, and logs which endpoint holds the most messages.
//
// Thread: any. Lifetime: a handle may outlive the runtime. The SRQ and the memory last until the
// handle and every message are gone and every endpoint on it has closed. Keep the PD until then.

typedef struct cqrt_shared_receives_options {
  size_t struct_size;
  const char* name;  ///< For logs and errors.
  unsigned buffers;  ///< 4096 if zero.
  /// Of each buffer; 4096 if zero. A longer message closes the endpoint that it came to.
  unsigned size;
} cqrt_shared_receives_options;

/// `options` may be NULL. Gives -EOPNOTSUPP if the device has no SRQs.
int cqrt_shared_receives_create(const cqrt_device* device, struct ibv_pd* pd,
                                const cqrt_shared_receives_options* options,
                                cqrt_shared_receives** receives);
void cqrt_shared_receives_release(cqrt_shared_receives* receives);

/// A message that has arrived. It owns the receive buffer, uncopied, so no other message can arrive
/// there until it is dropped.
///
/// Thread: pass a kept message by value to any thread, and drop exactly one copy. Lifetime: it may
/// outlive its endpoint and the runtime, but not the PD of its buffer.
typedef struct cqrt_message {
  void* data;                ///< Aligned to 64 bytes. You may write to it.
  size_t length;             ///< Zero for an RDMA write with immediate data.
  struct ibv_sge buffer;     ///< The same bytes, to send from. Keep them until that send completes.
  struct ibv_wc completion;  ///< For fields such as `imm_data`. Its `wr_id` is cqrt's own.
  uint64_t internal[12];
} cqrt_message;

/// Takes the buffer over from the `message` that `on_message` was given, with no copy and no
/// allocation. Call it in that callback, with that pointer. A second call returns a zeroed message.
cqrt_message cqrt_message_keep(cqrt_message* message);
/// Gives the buffer back and zeroes the message. Does nothing to a zeroed one.
void cqrt_message_drop(cqrt_message* message);

// Endpoint: a QP on shared queues, and its outstanding operations. It owns the QP. It closes when
// you close it or its queues, and it closes itself when the QP fails or the device dies. Giving up
// every reference does not close it.
//
// Thread: any, callbacks included. Lifetime: a handle is valid inside the endpoint's callbacks and
// those of its operations, and for as long as you hold a reference. A valid handle is safe to use
// after the endpoint has closed and after the runtime is gone; posts then give -ECANCELED.

enum cqrt_endpoint_flags {
  /// Posts each send at once. Otherwise the sends that are posted in the callbacks of the
  /// endpoint's queue go out together, when there are 16 or the callbacks return, and another
  /// thread's post can pass them meanwhile. Set this if a callback may block after it has posted.
  CQRT_ENDPOINT_NO_CHAIN = 1
};

/// The callbacks, except `create_qp`, run where the handler of the endpoint's queue would, one at a
/// time. Lifetime: `on_closed` is the last use of `user`, and may free it.
typedef struct cqrt_endpoint_options {
  size_t struct_size;
  void* user;
  /// Creates the QP, or returns NULL with errno set. It runs once, inside cqrt_endpoint_open. cqrt
  /// has filled in the type, the CQs, the SRQ and the sizes. You may set `qp_context`, and raise
  /// `cap.max_inline_data` and the two limits on `ibv_sge`s.
  struct ibv_qp* (*create_qp)(void* user, struct ibv_qp_init_attr* attributes);
  /// Calls ibv_destroy_qp or rdma_destroy_qp.
  void (*destroy_qp)(void* user, struct ibv_qp* qp);
  /// Gets each message, in order, including those that arrived just before a close. cqrt drops the
  /// message when this returns, unless you have called cqrt_message_keep.
  void (*on_message)(void* user, cqrt_endpoint* endpoint, cqrt_message* message);
  /// Runs once, after the endpoint's other callbacks and its last `on_complete`.
  void (*on_closed)(void* user, cqrt_endpoint* endpoint);
  const char* name;  ///< For logs and errors.
  /// If this is set, messages arrive there, and go to `on_message`.
  const cqrt_shared_receives* shared_receives;
  /// How many receives of its own the QP has; 16 if not set. With `on_message`, cqrt provides their
  /// buffers and keeps them posted. Without it, you post them. Ignored with `shared_receives`.
  cqrt_optional receives;
  /// How many sends, reads and writes the device has at a time; 64 if zero. Further ones wait.
  unsigned sends;
  unsigned message_size;  ///< Of each buffer that cqrt provides for `receives`; 4096 if zero.
  uint64_t flags;         ///< Of enum cqrt_endpoint_flags.
} cqrt_endpoint_options;

/// Makes an endpoint on the least loaded core, and posts its receives, so that you can connect its
/// QP next. `*endpoint` gets a reference, before `on_message` or `on_closed` can run. `endpoint`
/// may be NULL if you need none.
///
/// Unlike other calls, this may run callbacks and then fail: it passes any QP that `create_qp` made
/// to `destroy_qp`, on the calling thread. `on_closed` does not run then.
int cqrt_endpoint_open(const cqrt_shared_queues* queues, const cqrt_endpoint_options* options,
                       cqrt_endpoint** endpoint);

/// Keeps the handle valid until cqrt_endpoint_unref. Returns `endpoint`.
cqrt_endpoint* cqrt_endpoint_ref(cqrt_endpoint* endpoint);
void cqrt_endpoint_unref(cqrt_endpoint* endpoint);

/// The QP, to connect it. It is NULL from just before `destroy_qp` runs.
struct ibv_qp* cqrt_endpoint_qp(const cqrt_endpoint* endpoint);
/// The queue whose callbacks the endpoint's are, for calls such as cqrt_queue_post and for a timer.
/// Endpoints that share a queue give different pointers. Lifetime: that of the endpoint's handle.
const cqrt_queue* cqrt_endpoint_queue(const cqrt_endpoint* endpoint);

/// One request on an endpoint. Make it a member of your request's struct, zero it, and set
/// `on_complete`. It holds cqrt's copy of the request, so that posting one with up to four
/// `ibv_sge`s allocates nothing.
///
/// Thread: one at a time. Lifetime: from a successful post until `on_complete` starts, the
/// operation is outstanding. It and its buffers must then stay where they are, and you must not
/// write to it. At other times you may move or free it.
typedef struct cqrt_endpoint_operation {
  /// Runs exactly once for each successful post, where the endpoint's callbacks do, and possibly
  /// before the post has returned. The device is done with the buffers, whatever the status. It may
  /// post the operation again or free it. The entry's `wr_id` is cqrt's own.
  void (*on_complete)(struct cqrt_endpoint_operation* operation, const struct ibv_wc* entry);
  uint64_t internal[39];
} cqrt_endpoint_operation;

/// Posts one send, read or write, which waits its turn if the send queue is full. cqrt sets its
/// `wr_id`, and decides whether it is signalled. The request and its `sg_list` are yours again when
/// this returns, but not the data, even if that is inline.
///
/// If the call fails, `on_complete` will not run. It gives -ECANCELED if the endpoint is closing,
/// -EBUSY if the operation is outstanding, and -EINVAL if `request->next` is set or the QP cannot
/// take such a request. If the device refuses the request later, it completes with
/// IBV_WC_GENERAL_ERR and the errno value in `vendor_err`, and the endpoint closes.
///
/// Verbs cannot take one request back, so the endpoint closes if the request has not completed
/// within `limit_ns`. It then completes with IBV_WC_RESP_TIMEOUT_ERR. Zero means no limit.
int cqrt_endpoint_post_send(const cqrt_endpoint* endpoint, cqrt_endpoint_operation* operation,
                            const struct ibv_send_wr* request, int64_t limit_ns);
/// The same for a receive, on an endpoint that has no `on_message`.
int cqrt_endpoint_post_receive(const cqrt_endpoint* endpoint, cqrt_endpoint_operation* operation,
                               const struct ibv_recv_wr* request, int64_t limit_ns);

/// Refuses further posts, and closes the endpoint when its sends, reads and writes have completed,
/// or after `linger_ns` at the latest. It does not wait for receives. Returns at once.
void cqrt_endpoint_shutdown(const cqrt_endpoint* endpoint, int64_t linger_ns);
/// Refuses further posts, and releases the QP as cqrt_queue_release does. Every outstanding
/// operation completes, and then `on_closed` runs. Returns at once, and may be called many times.
void cqrt_endpoint_close(const cqrt_endpoint* endpoint);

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
  int64_t cq_wait_ns;  ///< From completion to poll: a moving average. Zero without timestamps.
  uint64_t slow_calls;
  uint64_t endpoints;             ///< Zero unless it is one of the queues of a cqrt_shared_queues.
  size_t busiest_endpoint_count;  ///< For cqrt_stats_get_endpoint.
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
  size_t stuck_count;         ///< For cqrt_stats_get_stuck.
  cqrt_histogram cq_wait_ns;  ///< Queues with timestamps only.
  /// The first of the cores that share its workers, which all list them. Otherwise it is `index`.
  size_t pool;
  size_t worker_count;  ///< For cqrt_stats_get_worker.
} cqrt_core_stats;

typedef struct cqrt_worker_stats {
  size_t struct_size;
  uint64_t cpu;
  int64_t working_ns;  ///< This includes time for which a callback blocks.
  int64_t spinning_ns;
  int64_t asleep_ns;
  /// What the kernel has given it. Time awake beyond this was spent blocked, or waiting for a CPU.
  int64_t cpu_time_ns;
  uint64_t queue_id;  ///< The queue whose callback it is running now, or zero.
  const char* queue;  ///< That queue's name.
} cqrt_worker_stats;

/// A callback that has held its thread for longer than the config's `stall_limit`, and still does.
typedef struct cqrt_stuck_callback {
  size_t struct_size;
  const char* queue;  ///< Empty for a core's post, timer, watch or hook.
  int64_t time_ns;    ///< It has been running for at least this long.
} cqrt_stuck_callback;

/// What belongs to no core and no queue.
typedef struct cqrt_runtime_stats {
  size_t struct_size;
  uint64_t dropped_log_lines;     ///< They came faster than the log's sink took them.
  int64_t on_event_stuck_ns;      ///< For how long a call has been stuck, or zero if none is.
  int64_t log_stuck_ns;           ///< The same for `on_log`, or a write to standard error.
  int64_t slow_limit_ns;          ///< The one in force, or zero if it is off.
  uint64_t slow_calls;            ///< Those of closed queues and of cores included.
  size_t latest_slow_call_count;  ///< For cqrt_stats_get_slow_call.
  size_t shared_receives_count;   ///< For cqrt_stats_get_shared_receives.
} cqrt_runtime_stats;

/// "Sends" are the requests of the send queue, reads and writes included.
typedef struct cqrt_endpoint_stats {
  size_t struct_size;
  uint64_t sends;          ///< Given to the device so far.
  uint64_t post_calls;     ///< The calls of ibv_post_send that this took.
  uint64_t waits;          ///< Times that the send queue was full, so that sends began to wait.
  uint64_t messages;       ///< Given to `on_message` so far.
  uint64_t outstanding;    ///< Sends that the device has now.
  uint64_t waiting;        ///< Sends that wait for room now.
  uint64_t messages_held;  ///< Messages that have not been dropped yet.
  const char* name;        ///< This and the next are set only by cqrt_stats_get_endpoint.
  uint64_t qp_num;
} cqrt_endpoint_stats;

typedef struct cqrt_shared_receives_stats {
  size_t struct_size;
  uint64_t buffers;
  uint64_t posted;  ///< In the SRQ, or filled and not yet handled.
  uint64_t held;    ///< By messages. The buffers that are neither posted nor held are spare.
  uint64_t messages;
  uint64_t refills;      ///< Calls of ibv_post_srq_recv.
  uint64_t shortages;    ///< Times that the SRQ has run low.
  uint64_t low_water;    ///< The fewest receives that it has been known to hold.
  uint64_t running_low;  ///< 1 if a shortage has begun, and it is not yet half full again.
  const char* name;      ///< This and the next are set only by cqrt_stats_get_shared_receives.
  uint64_t id;
} cqrt_shared_receives_stats;

int cqrt_queue_get_stats(const cqrt_queue* queue, cqrt_queue_stats* out);
int cqrt_endpoint_get_stats(const cqrt_endpoint* endpoint, cqrt_endpoint_stats* out);
int cqrt_shared_receives_get_stats(const cqrt_shared_receives* receives,
                                   cqrt_shared_receives_stats* out);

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
/// Worker M of a core whose `pool` is N is the thread "cqrt-poolN.M".
int cqrt_stats_get_worker(const cqrt_stats* stats, size_t core, size_t index,
                          cqrt_worker_stats* out);
/// Gives one of a queue's busiest endpoints: those with the most sends outstanding or waiting and
/// messages held. `queue` is the queue's index in the snapshot.
int cqrt_stats_get_endpoint(const cqrt_stats* stats, size_t queue, size_t index,
                            cqrt_endpoint_stats* out);
/// The newest comes first.
int cqrt_stats_get_slow_call(const cqrt_stats* stats, size_t index, cqrt_slow_call* out);
int cqrt_stats_get_shared_receives(const cqrt_stats* stats, size_t index,
                                   cqrt_shared_receives_stats* out);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)
