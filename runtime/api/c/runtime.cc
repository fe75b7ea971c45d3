// The cqrt_runtime_ and cqrt_device_ calls.

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/handles.h"
#include "runtime/api/c/user_data.h"
#include "runtime/base/errors.h"

using namespace cqrt;
using namespace cqrt::detail::c;

namespace {

void check_start(int result, const Core& core) {
  if (result == 0) return;
  const int value = result == INT_MIN ? EINVAL : std::abs(result);
  throw detail::make_error(value, "core " + std::to_string(core.index()) +
                                      ": on_start failed: " + detail::errno_code(value).message());
}

RuntimeOptions read_options(const cqrt_runtime_options& from) {
  RuntimeOptions options;
  options.host_cores = static_cast<unsigned>(at_most(from.host_cores, UINT_MAX, "host_cores"));
  void* const user = from.user;
  if (const auto hook = from.on_start) {
    options.on_start = [=](const Core& core) { check_start(hook(user, to_c(core)), core); };
  }
  if (const auto hook = from.on_turn) {
    options.on_turn = [=](const Core& core) { return hook(user, to_c(core)); };
  }
  if (const auto hook = from.on_exit) {
    options.on_exit = [=](const Core& core) { hook(user, to_c(core)); };
  }
  if (const auto hook = from.on_log) {
    options.on_log = [=](LogLevel level, std::string_view line) {
      hook(user, static_cast<cqrt_log_level>(level), std::string(line).c_str());
    };
  }
  if (const auto hook = from.on_slow) {
    options.on_slow = [=](const SlowCall& call) {
      const cqrt_slow_call copy = to_c(call);
      hook(user, &copy);
    };
  }
  return options;
}

/// `add` takes the DeviceOptions and returns the Device.
template <typename Add>
cqrt_device* make_device(const cqrt_device_options* given, const Add& add) {
  const cqrt_device_options from = read_struct(given, "options");
  check_flags(from.flags, CQRT_DEVICE_READ_EVENTS);
  if (from.release != nullptr && from.on_event == nullptr && from.create_cq == nullptr) {
    refuse("`release` is set without `on_event`, so nothing would use `user`; set both or neither");
  }
  DeviceOptions options{.read_events = (from.flags & CQRT_DEVICE_READ_EVENTS) != 0};
  const auto user = std::make_shared<UserData>(from.user);
  if (const auto on_event = from.on_event) {
    options.on_event = [=](const DeviceEvent& event) {
      const cqrt_device_event copy = to_c(event);
      on_event(user->get(), &copy);
    };
  }
  if (const auto create_cq = from.create_cq) {
    options.create_cq = [=](ibv_context* context, ibv_cq_init_attr_ex& attributes) {
      return create_cq(user->get(), context, &attributes);
    };
  }
  auto* const device = new cqrt_device{add(std::move(options))};
  user->release_with(from.release);
  return device;
}

}  // namespace

int cqrt_runtime_create(const cqrt_config* config, const cqrt_runtime_options* options,
                        cqrt_runtime** runtime) {
  return guarded(__func__, [&] {
    *required(runtime, "runtime") = nullptr;
    RuntimeOptions converted = read_options(read_struct(options, "options"));
    // The address comes first, since the hooks run before the constructor returns.
    void* const memory = ::operator new(sizeof(cqrt_runtime));
    *runtime = static_cast<cqrt_runtime*>(memory);
    try {
      new (memory) cqrt_runtime{
          Runtime(config != nullptr ? config->config : Config{}, std::move(converted))};
    } catch (...) {
      *runtime = nullptr;
      ::operator delete(memory);
      throw;
    }
    return 0;
  });
}

void cqrt_runtime_destroy(cqrt_runtime* runtime) { delete runtime; }

int cqrt_runtime_reconfigure(cqrt_runtime* runtime, const cqrt_config* config) {
  return guarded(__func__, [&] {
    required(runtime, "runtime")->runtime.reconfigure(required(config, "config")->config);
    return 0;
  });
}

size_t cqrt_runtime_core_count(const cqrt_runtime* runtime) {
  return runtime != nullptr ? runtime->runtime.cores().size() : 0;
}

const cqrt_core* cqrt_runtime_core(const cqrt_runtime* runtime, size_t index) {
  return index < cqrt_runtime_core_count(runtime) ? to_c(runtime->runtime.cores()[index]) : nullptr;
}

int cqrt_device_open(cqrt_runtime* runtime, const char* name, const cqrt_device_options* options,
                     cqrt_device** device) {
  return make_handle(__func__, device, "device", [&] {
    return make_device(options, [&](DeviceOptions converted) {
      return required(runtime, "runtime")->runtime.open(text_or_empty(name), std::move(converted));
    });
  });
}

int cqrt_device_attach(cqrt_runtime* runtime, ibv_context* context,
                       const cqrt_device_options* options, cqrt_device** device) {
  return make_handle(__func__, device, "device", [&] {
    return make_device(options, [&](DeviceOptions converted) {
      return required(runtime, "runtime")->runtime.attach(context, std::move(converted));
    });
  });
}

void cqrt_device_release(cqrt_device* device) { delete device; }

ibv_context* cqrt_device_context(const cqrt_device* device) {
  return device != nullptr ? device->device.context() : nullptr;
}

const char* cqrt_device_name(const cqrt_device* device) {
  return device != nullptr ? device->device.name().c_str() : nullptr;
}

unsigned cqrt_device_port(const cqrt_device* device) {
  return device != nullptr ? device->device.port() : 0;
}

int cqrt_device_forward(const cqrt_device* device, const ibv_async_event* event) {
  return guarded(__func__, [&] {
    return required(device, "device")->device.forward(*required(event, "event"));
  });
}
