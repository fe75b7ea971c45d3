// What endpoints share: the cqrt_shared_queues_ and cqrt_shared_receives_ calls.

#include <utility>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/connection_handles.h"

using namespace cqrt;
using namespace cqrt::detail::c;

namespace {

SharedQueuesOptions read_options(const cqrt_shared_queues_options& from) {
  check_flags(from.flags, CQRT_QUEUE_MAY_BLOCK | CQRT_QUEUE_MOVABLE | CQRT_QUEUE_DIRECT);
  if ((from.flags & CQRT_QUEUE_DIRECT) != 0) {
    refuse("CQRT_QUEUE_DIRECT is for wait objects, which shared queues are not; leave it out");
  }
  SharedQueuesOptions options{
      .name = text_or_empty(from.name),
      .group = text_or_empty(from.group),
      .dispatch = static_cast<Dispatch>(at_most(from.dispatch, CQRT_DISPATCH_PARALLEL, "dispatch")),
      .movable = (from.flags & CQRT_QUEUE_MOVABLE) != 0,
      .may_block = (from.flags & CQRT_QUEUE_MAY_BLOCK) != 0,
      .core = read_unsigned(from.core, "core")};
  void* const user = from.user;
  if (const auto on_error = from.on_error) {
    options.on_error = [=](const Error& error) {
      with_c_error(error, [&](const cqrt_error* converted) { on_error(user, converted); });
    };
  }
  if (const auto on_closed = from.on_closed) options.on_closed = [=] { on_closed(user); };
  return options;
}

SharedReceivesOptions read_options(const cqrt_shared_receives_options& from) {
  SharedReceivesOptions options{.name = text_or_empty(from.name)};
  if (from.buffers != 0) options.buffers = from.buffers;
  if (from.size != 0) options.size = from.size;
  return options;
}

}  // namespace

int cqrt_shared_queues_create(cqrt_runtime* runtime, const cqrt_device* device,
                              const cqrt_shared_queues_options* options,
                              cqrt_shared_queues** queues) {
  return make_handle(__func__, queues, "queues", [&] {
    Runtime& host = required(runtime, "runtime")->runtime;
    required(device, "device");
    SharedQueuesOptions converted = read_options(read_struct(options, "options"));
    return new cqrt_shared_queues{SharedQueues(host, device->device, std::move(converted))};
  });
}

void cqrt_shared_queues_close(const cqrt_shared_queues* queues) {
  if (queues != nullptr) queues->queues.close();
}

void cqrt_shared_queues_destroy(cqrt_shared_queues* queues) { delete queues; }

int cqrt_shared_receives_create(const cqrt_device* device, ibv_pd* pd,
                                const cqrt_shared_receives_options* options,
                                cqrt_shared_receives** receives) {
  return make_handle(__func__, receives, "receives", [&] {
    required(device, "device");
    required(pd, "pd");
    const SharedReceivesOptions converted = read_options(read_struct(options, "options"));
    return new cqrt_shared_receives{SharedReceives(device->device, pd, converted)};
  });
}

void cqrt_shared_receives_release(cqrt_shared_receives* receives) { delete receives; }
