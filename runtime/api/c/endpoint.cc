// The cqrt_endpoint_ calls, except those that post.

#include <cerrno>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/connection_handles.h"
#include "runtime/api/c/message.h"
#include "runtime/base/errors.h"

using namespace cqrt;
using namespace cqrt::detail::c;

namespace {

cqrt_endpoint* once_opened(cqrt_endpoint* handle) {
  // Pairs with the store in cqrt_endpoint_open.
  if (!handle->opened.load(std::memory_order_acquire)) {
    const std::lock_guard lock(handle->queue.creating);
  }
  return handle;
}

EndpointOptions read_options(const cqrt_endpoint_options& from) {
  check_flags(from.flags, CQRT_ENDPOINT_NO_CHAIN);
  EndpointOptions options{.name = text_or_empty(from.name),
                          .chain = (from.flags & CQRT_ENDPOINT_NO_CHAIN) == 0};
  if (from.sends != 0) options.sends = from.sends;
  options.receives = read_unsigned(from.receives, "receives").value_or(options.receives);
  if (from.shared_receives != nullptr) options.shared_receives = from.shared_receives->receives;
  if (from.message_size != 0) options.message_size = from.message_size;
  return options;
}

ibv_qp* create_qp(const cqrt_endpoint_options& from, ibv_qp_init_attr& attributes) {
  try {
    return from.create_qp(from.user, &attributes);
  } catch (const std::exception& error) {  // `guarded` would take it for a failure of cqrt's.
    throw detail::make_error(EINTR,
                             std::string("cqrt_endpoint_open: `create_qp` threw: ") + error.what());
  }
}

/// `from` must last until the endpoint has been opened.
void add_callbacks(const cqrt_endpoint_options& from, cqrt_endpoint* handle,
                   EndpointOptions& options) {
  required(from.create_qp, "create_qp");
  handle->user = from.user;
  handle->destroy_qp = required(from.destroy_qp, "destroy_qp");
  handle->on_message = from.on_message;
  handle->on_closed = from.on_closed;

  options.create_qp = [&from](ibv_qp_init_attr& attributes) { return create_qp(from, attributes); };
  // It must not wait for the handle: a failed open calls it on the thread that holds the lock.
  options.destroy_qp = [handle](ibv_qp* qp) { handle->destroy_qp(handle->user, qp); };
  if (from.on_message != nullptr) {
    options.on_message = [handle](const Endpoint&, Message message) {
      HandedMessage handed(std::move(message));
      handle->on_message(handle->user, once_opened(handle), handed.get());
    };
  }
  // It runs last, so its reference serves all the callbacks.
  const std::shared_ptr<cqrt_endpoint> held(cqrt_endpoint_ref(handle), cqrt_endpoint_unref);
  options.on_closed = [held] {
    if (held->on_closed != nullptr) held->on_closed(held->user, once_opened(held.get()));
  };
}

}  // namespace

int cqrt_endpoint_open(const cqrt_shared_queues* queues, const cqrt_endpoint_options* options,
                       cqrt_endpoint** endpoint) {
  return guarded(__func__, [&] {
    if (endpoint != nullptr) *endpoint = nullptr;
    required(queues, "queues");
    const cqrt_endpoint_options from = read_struct(required(options, "options"), "options");
    EndpointOptions converted = read_options(from);

    // This call has a reference of its own, since the endpoint may close at once.
    const std::unique_ptr<cqrt_endpoint, void (*)(cqrt_endpoint*)> handle(new cqrt_endpoint,
                                                                          cqrt_endpoint_unref);
    add_callbacks(from, handle.get(), converted);
    const std::lock_guard lock(handle->queue.creating);
    handle->endpoint = queues->queues.open(std::move(converted));
    handle->queue.ref = handle->endpoint.queue();
    if (endpoint != nullptr) *endpoint = cqrt_endpoint_ref(handle.get());
    handle->opened.store(true, std::memory_order_release);
    return 0;
  });
}

cqrt_endpoint* cqrt_endpoint_ref(cqrt_endpoint* endpoint) {
  // Relaxed: the caller has a reference throughout, as when a shared_ptr is copied.
  if (endpoint != nullptr) endpoint->references.fetch_add(1, std::memory_order_relaxed);
  return endpoint;
}

void cqrt_endpoint_unref(cqrt_endpoint* endpoint) {
  if (endpoint == nullptr) return;
  // Pairs with the other holders' decrements: their calls end before the handle is freed.
  if (endpoint->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete endpoint;
}

ibv_qp* cqrt_endpoint_qp(const cqrt_endpoint* endpoint) {
  return endpoint != nullptr ? endpoint->endpoint.qp() : nullptr;
}

const cqrt_queue* cqrt_endpoint_queue(const cqrt_endpoint* endpoint) {
  return endpoint != nullptr ? &endpoint->queue : nullptr;
}

void cqrt_endpoint_shutdown(const cqrt_endpoint* endpoint, int64_t linger_ns) {
  if (endpoint != nullptr) endpoint->endpoint.shutdown(std::chrono::nanoseconds(linger_ns));
}

void cqrt_endpoint_close(const cqrt_endpoint* endpoint) {
  if (endpoint != nullptr) endpoint->endpoint.close();
}
