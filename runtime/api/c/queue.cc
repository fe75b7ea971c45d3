// The cqrt_queue_ calls, batches, leases and operations.

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/handles.h"
#include "runtime/connection/first_exception.h"

using namespace cqrt;
using namespace cqrt::detail::c;

namespace {

using std::chrono::nanoseconds;

static_assert(CQRT_DISPATCH_POOL == static_cast<int>(Dispatch::pool) &&
              CQRT_DISPATCH_CORE == static_cast<int>(Dispatch::core) &&
              CQRT_DISPATCH_PARALLEL == static_cast<int>(Dispatch::parallel));

// C moves a Lease by copying its bytes, which is sound while it holds no pointer to itself.
struct alignas(Lease) LeaseBytes : std::array<std::byte, sizeof(Lease)> {};
static_assert(sizeof(LeaseBytes) <= sizeof(cqrt_lease::internal));

/// What a handler's `batch` really points at.
struct HandedBatch : cqrt_batch {
  Batch source;
};

const QueueRef& queue_of(const cqrt_queue* queue) { return required(queue, "queue")->ref; }

cqrt_queue* once_created(cqrt_queue* queue) {
  const std::lock_guard lock(queue->creating);
  return queue;
}

nanoseconds read_limit(std::int64_t limit_ns) {
  if (limit_ns < 0) refuse("`limit_ns` is negative; use 0 for the default, or INT64_MAX for none");
  return limit_ns == 0 ? std::chrono::seconds(5) : nanoseconds(limit_ns);
}

QueueOptions read_options(const cqrt_queue_options& from) {
  check_flags(from.flags, CQRT_QUEUE_MAY_BLOCK | CQRT_QUEUE_MOVABLE | CQRT_QUEUE_DIRECT |
                              CQRT_QUEUE_TIMESTAMPS);
  QueueOptions options{
      .name = text_or_empty(from.name),
      .dispatch = static_cast<Dispatch>(at_most(from.dispatch, CQRT_DISPATCH_PARALLEL, "dispatch")),
      .may_block = (from.flags & CQRT_QUEUE_MAY_BLOCK) != 0,
      .group = text_or_empty(from.group),
      .core = read_unsigned(from.core, "core"),
      .movable = (from.flags & CQRT_QUEUE_MOVABLE) != 0,
      .direct = (from.flags & CQRT_QUEUE_DIRECT) != 0,
      .timestamps = (from.flags & CQRT_QUEUE_TIMESTAMPS) != 0};
  if (from.depth != 0) options.depth = from.depth;
  if (from.budget != 0) options.budget = from.budget;
  if (from.with != nullptr) options.with = from.with->ref;
  return options;
}

void add_callbacks(const cqrt_queue_options& from, cqrt_queue* queue, QueueOptions& options) {
  void* const user = from.user;
  // No completion can come before the host has asked the finished handle for its CQ.
  if (const auto handler = from.on_completions) {
    options.on_completions = [=](Batch batch) {
      const HandedBatch handed{{sizeof(cqrt_batch), batch.begin(), batch.size(), queue}, batch};
      handler(user, &handed);
    };
  }
  if (const auto handler = from.on_entries) {
    options.on_entries = [=](Entries entries) {
      cqrt_entries handed{entries};
      handler(user, queue, &handed);
    };
  }
  if (const auto on_error = from.on_error) {
    options.on_error = [=](const Error& error) {
      with_c_error(error, [&](const cqrt_error* converted) {
        on_error(user, once_created(queue), converted);
      });
    };
  }
  // It runs last, so its reference serves all the callbacks.
  const std::shared_ptr<cqrt_queue> reference(cqrt_queue_ref(queue), cqrt_queue_unref);
  options.on_closed = [reference, user, on_closed = from.on_closed](std::error_code error) {
    if (on_closed != nullptr) on_closed(user, once_created(reference.get()), -error.value());
  };
}

}  // namespace

int cqrt_queue_create(cqrt_runtime* runtime, const cqrt_device* device,
                      const cqrt_queue_options* options, cqrt_queue** queue) {
  return guarded(__func__, [&] {
    *required(queue, "queue") = nullptr;
    Runtime& host = required(runtime, "runtime")->runtime;
    required(device, "device");
    const cqrt_queue_options from = read_struct(options, "options");
    QueueOptions converted = read_options(from);

    // This call has a reference of its own, since `on_closed` may give up the creator's at once.
    const std::unique_ptr<cqrt_queue, void (*)(cqrt_queue*)> handle(new cqrt_queue,
                                                                    cqrt_queue_unref);
    add_callbacks(from, handle.get(), converted);
    const std::lock_guard lock(handle->creating);
    handle->ref = handle->owner.emplace(host.create_queue(device->device, std::move(converted)));
    *queue = cqrt_queue_ref(handle.get());
    return 0;
  });
}

void cqrt_queue_destroy(cqrt_queue* queue) {
  if (queue == nullptr) return;
  queue->owner.reset();
  cqrt_queue_unref(queue);
}

cqrt_queue* cqrt_queue_ref(cqrt_queue* queue) {
  // Relaxed: the caller has a reference throughout, as when a shared_ptr is copied.
  if (queue != nullptr) queue->references.fetch_add(1, std::memory_order_relaxed);
  return queue;
}

void cqrt_queue_unref(cqrt_queue* queue) {
  // Pairs with the other holders' decrements: their calls end before the handle is freed.
  if (queue && queue->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete queue;
}

ibv_cq* cqrt_queue_cq(const cqrt_queue* queue) { return queue ? queue->ref.cq() : nullptr; }

const char* cqrt_queue_name(const cqrt_queue* queue) {
  return queue ? queue->ref.name().c_str() : nullptr;
}

unsigned cqrt_queue_core(const cqrt_queue* queue) { return queue ? queue->ref.core() : 0; }

bool cqrt_queue_in_place(const cqrt_queue* queue) {
  return queue != nullptr && queue->ref.in_place();
}

void cqrt_queue_close(const cqrt_queue* queue) {
  if (queue != nullptr) queue->ref.close();
}

int cqrt_queue_retire(const cqrt_queue* queue, ibv_qp* qp, int64_t limit_ns,
                      void (*done)(void* user, int error), void* user) {
  const auto body = [&] {
    required(qp, "qp");
    required(done, "done");
    return queue_of(queue).retire(
        qp, [=](std::error_code error) { done(user, -error.value()); }, read_limit(limit_ns));
  };
  return guarded(__func__, body, "retire a QP on the queue that is its send_cq or recv_cq");
}

int cqrt_queue_release(const cqrt_queue* queue, ibv_qp* qp, int64_t limit_ns,
                       void (*destroy_qp)(void* user, ibv_qp* qp), cqrt_callback released,
                       void* user) {
  const auto body = [&] {
    required(qp, "qp");
    required(destroy_qp, "destroy_qp");
    required(released, "released");
    return queue_of(queue).release(
        qp, [=](ibv_qp* doomed) { destroy_qp(user, doomed); }, [=] { released(user); },
        read_limit(limit_ns));
  };
  return guarded(__func__, body, "release a QP on the queue that is its send_cq or recv_cq");
}

int cqrt_queue_fence(const cqrt_queue* queue, cqrt_callback done, void* user) {
  return guarded(__func__, [&] {
    required(done, "done");
    return queue_of(queue).fence([=] { done(user); });
  });
}

int cqrt_queue_post(const cqrt_queue* queue, cqrt_callback function, void* user) {
  return guarded(__func__, [&] {
    required(function, "function");
    return queue_of(queue).post([=] { function(user); });
  });
}

int cqrt_queue_resize(const cqrt_queue* queue, unsigned depth) {
  return guarded(
      __func__, [&] { return queue_of(queue).resize(depth); },
      "the depth must be at least 1, hold what is in the CQ, and be within the device's limit");
}

int cqrt_queue_wait(const cqrt_queue* queue, ibv_wc* entries, size_t capacity, int64_t timeout_ns) {
  return guarded(__func__, [&] {
    const std::span out(required(entries, "entries"), std::min<std::size_t>(capacity, INT_MAX));
    const WaitResult result = queue_of(queue).wait(out, read_timeout(timeout_ns));
    if (!result.error) return static_cast<int>(result.count);
    return result_of("cqrt_queue_wait", result.error,
                     "it needs room for an entry, and a queue that has no handler");
  });
}

cqrt_lease cqrt_batch_keep(const cqrt_batch* batch) {
  cqrt_lease lease{};
  if (batch == nullptr) return lease;
  LeaseBytes bytes{};
  const Lease* const kept =
      new (&bytes) Lease(static_cast<const HandedBatch*>(batch)->source.keep());
  std::memcpy(&lease.internal, &bytes, sizeof(bytes));
  lease.entries = kept->begin();
  lease.count = kept->size();
  return lease;
}

void cqrt_lease_drop(cqrt_lease* lease) {
  if (lease == nullptr || std::ranges::all_of(lease->internal, std::logical_not())) return;
  LeaseBytes bytes{};
  std::memcpy(&bytes, &lease->internal, sizeof(bytes));
  *lease = {};
  std::destroy_at(std::launder(reinterpret_cast<Lease*>(&bytes)));
}

void cqrt_complete_operations(void* /*user*/, const cqrt_batch* batch) {
  if (batch == nullptr) return;
  // A callback written in C++ may throw, and the rest of the batch must not be lost to that.
  detail::FirstException thrown;
  for (const ibv_wc& entry : std::span(batch->entries, batch->count)) {
    if (entry.wr_id == 0) continue;
    auto* const operation = reinterpret_cast<cqrt_operation*>(entry.wr_id);
    thrown.contain([&] { operation->on_complete(operation, &entry); });
  }
  thrown.rethrow();  // To the runtime, for `on_error`.
}
