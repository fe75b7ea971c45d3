// The cqrt_core_ and cqrt_subscription_ calls, and cqrt_parallel.

#include <cqrt/parallel.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/handles.h"
#include "runtime/api/c/user_data.h"

using namespace cqrt;
using namespace cqrt::detail::c;

struct cqrt_subscription {  // NOLINT(readability-identifier-naming): the C header names it.
  Subscription subscription;
  std::mutex creating;  ///< Held until `subscription` is set, for a callback that cancels at once.
};

namespace {

const Core& core_of(const cqrt_core* core) { return *from_c(required(core, "core")); }

int place_or_none(const cqrt_core* core, std::optional<unsigned> (Core::*place)() const) {
  const std::optional<unsigned> number = core ? (from_c(core)->*place)() : std::nullopt;
  return number ? static_cast<int>(*number) : -1;
}

/// `start` takes a callable that calls `function`, and returns the Subscription.
template <typename Function, typename Start>
int subscribe(const char* call, Function function, void* pointer, cqrt_callback release,
              cqrt_subscription** out, const Start& start) noexcept {
  const int result = guarded(call, [&] {
    required(function, "function");
    const auto user = std::make_shared<UserData>(pointer);  // Outlives the lock: it may cancel.
    auto handle = std::make_unique<cqrt_subscription>();
    const std::lock_guard lock(handle->creating);
    if (out != nullptr) *out = handle.get();
    handle->subscription = start([=](auto... events) { function(user->get(), events...); });
    user->release_with(release);
    if (out != nullptr) {
      static_cast<void>(handle.release());
    } else {
      handle->subscription.detach();
    }
    return 0;
  });
  if (result != 0 && out != nullptr) *out = nullptr;
  return result;
}

Subscription take(cqrt_subscription* handle) {
  if (handle == nullptr) return {};
  const std::unique_ptr<cqrt_subscription> owned(handle);
  const std::lock_guard lock(handle->creating);
  return std::move(handle->subscription);
}

}  // namespace

int cqrt_core_copy(const cqrt_core* core, cqrt_core** copy) {
  return make_handle(__func__, copy, "copy",
                     [&] { return reinterpret_cast<cqrt_core*>(new Core(core_of(core))); });
}

void cqrt_core_release(cqrt_core* copy) { delete from_c(copy); }

unsigned cqrt_core_index(const cqrt_core* core) { return core ? from_c(core)->index() : 0; }

int cqrt_core_cpu(const cqrt_core* core) { return place_or_none(core, &Core::cpu); }

int cqrt_core_numa(const cqrt_core* core) { return place_or_none(core, &Core::numa); }

bool cqrt_core_host_driven(const cqrt_core* core) {
  return core != nullptr && from_c(core)->host_driven();
}

const char* cqrt_core_group(const cqrt_core* core) {
  return core ? from_c(core)->group().c_str() : nullptr;
}

size_t cqrt_core_workers(const cqrt_core* core, const unsigned** cpus) {
  const auto workers = core ? from_c(core)->workers() : std::span<const unsigned>();
  if (cpus != nullptr) *cpus = workers.data();
  return workers.size();
}

int cqrt_this_core() {
  if (const auto index = this_core()) return static_cast<int>(*index);
  return fail(ENOENT, {"cqrt_this_core: this thread is not working for a core"});
}

int cqrt_parallel(cqrt_callback function, void* user) {
  return guarded(__func__, [&] {
    required(function, "function");
    int result = 0;
    const auto call = [&] {
      try {
        function(user);
      } catch (const std::exception& error) {  // `guarded` would take it for a failure of cqrt's.
        result = fail(EINTR, {"cqrt_parallel: `function` threw: ", error.what()});
      }
    };
    const std::function<void()> by_reference = std::cref(call);  // This does not allocate.
    parallel(by_reference);
    return result;
  });
}

int cqrt_core_post(const cqrt_core* core, cqrt_callback function, void* user) {
  return guarded(__func__, [&] {
    required(function, "function");
    return core_of(core).post([=] { function(user); });
  });
}

int cqrt_core_after(const cqrt_core* core, int64_t delay_ns, cqrt_callback function, void* user,
                    cqrt_callback release, cqrt_subscription** subscription) {
  return subscribe(__func__, function, user, release, subscription, [&](auto call) {
    return core_of(core).after(std::chrono::nanoseconds(delay_ns), std::move(call));
  });
}

int cqrt_core_every(const cqrt_core* core, int64_t period_ns, cqrt_callback function, void* user,
                    cqrt_callback release, cqrt_subscription** subscription) {
  return subscribe(__func__, function, user, release, subscription, [&](auto call) {
    return core_of(core).every(std::chrono::nanoseconds(period_ns), std::move(call));
  });
}

int cqrt_core_watch(const cqrt_core* core, int fd, uint32_t events,
                    void (*function)(void* user, uint32_t events), void* user,
                    cqrt_callback release, cqrt_subscription** subscription) {
  return subscribe(__func__, function, user, release, subscription,
                   [&](auto call) { return core_of(core).watch(fd, events, std::move(call)); });
}

void cqrt_subscription_cancel(cqrt_subscription* subscription) { take(subscription).cancel(); }

void cqrt_subscription_detach(cqrt_subscription* subscription) { take(subscription).detach(); }

int cqrt_core_fd(const cqrt_core* core) {
  return guarded(__func__, [&] { return core_of(core).fd(); });
}

int cqrt_core_poll(const cqrt_core* core, unsigned budget, int64_t timeout_ns) {
  if (!cqrt_core_host_driven(core)) {
    return fail(EINVAL, {"cqrt_core_poll: `core` is NULL or has a thread of its own; ask for "
                         "host_cores in the runtime's options"});
  }
  const Core& polled = *from_c(core);
  if (polled.ended()) {
    return fail(ECANCELED, {"cqrt_core_poll: the runtime has ended, or is the parent process's"});
  }
  return static_cast<int>(
      polled.poll(std::min<unsigned>(budget, INT_MAX), read_timeout(timeout_ns)));
}
