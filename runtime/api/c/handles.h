#pragma once

// What is behind the C API's opaque handles.

#include <cqrt/cqrt_c.h>
#include <cqrt/runtime.h>

#include <atomic>
#include <mutex>
#include <optional>

// NOLINTBEGIN(readability-identifier-naming): the C header names these.

struct cqrt_entries {
  cqrt::Entries source;
};

struct cqrt_config {
  cqrt::Config config;
};

struct cqrt_runtime {
  cqrt::Runtime runtime;
};

struct cqrt_device {
  cqrt::Device device;
};

struct cqrt_queue {
  cqrt::QueueRef ref;
  std::optional<cqrt::Queue> owner;  ///< Until cqrt_queue_destroy.
  /// The creator's, the host's further ones, and one for the callbacks until `on_closed` has run.
  std::atomic<std::size_t> references = 1;
  std::mutex creating;  ///< Held until the fields above are set, for callbacks that come early.
};

// NOLINTEND(readability-identifier-naming)

namespace cqrt::detail::c {

// A cqrt_core is a Core: one of the Runtime's own, or a copy.
inline const cqrt_core* to_c(const Core& core) { return reinterpret_cast<const cqrt_core*>(&core); }
inline const Core* from_c(const cqrt_core* core) { return reinterpret_cast<const Core*>(core); }

inline cqrt_device_event to_c(const DeviceEvent& event) {
  return {.struct_size = sizeof(cqrt_device_event),
          .type = event.type,
          .port = event.port,
          .qp = event.qp,
          .qp_num = event.qp_num,
          .qp_context = event.qp_context,
          .cq = event.cq,
          .srq = event.srq,
          .wq = event.wq};
}

inline cqrt_slow_call to_c(const SlowCall& call) {
  return {.struct_size = sizeof(cqrt_slow_call),
          .queue_id = call.queue_id,
          .queue = call.queue.c_str(),
          .thread = call.thread.c_str(),
          .waited_ns = call.waited.count(),
          .ran_ns = call.ran.count(),
          .ended_ns = std::chrono::nanoseconds(call.ended.time_since_epoch()).count()};
}

/// Calls `use` with a `const cqrt_error*` that is valid during the call.
template <typename Use>
void with_c_error(const Error& error, const Use& use) {
  const cqrt_device_event event = to_c(error.event().value_or(DeviceEvent{}));
  const cqrt_error converted{sizeof(cqrt_error), -error.code().value(), error.what(),
                             error.event() ? &event : nullptr};
  use(&converted);
}

}  // namespace cqrt::detail::c
