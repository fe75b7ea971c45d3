#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <memory>

#include "runtime/soft/device.h"
#include "sim/wire/wire.h"

namespace cqrt::sim {

/// The inline functions of verbs.h find their extended calls just before the ibv_context.
struct ExtendedCalls {
  static constexpr std::size_t size = offsetof(verbs_context, context);
  static constexpr std::size_t step = alignof(soft::Device);

  alignas(step) std::array<std::byte, (size + step - 1) / step * step> room{};
};

/// An open sim0: a software device with a wire.
class Context : private ExtendedCalls, public soft::Device {
 public:
  Context(const testing::SoftOptions& chosen, Duration delay);

  /// With the settings that are now in the environment. Throws Error.
  static Context& open();
  /// Objects that the program has left stay allocated, but no peer reaches them any more.
  void close();

  static Context& of(ibv_context* context) { return *static_cast<Context*>(context); }

  verbs_context& extended_calls() { return *verbs_get_ctx(this); }
  /// Lets the extended poll of a new CQ take packets from the wire.
  static void adopt(ibv_cq_ex& cq);

  Wire fabric_wire;

 private:
  void wrap_data_path();

  ibv_context_ops without_wire_;
  soft::EventFd command_file_;  ///< Only so that `cmd_fd` is open, as programs expect.
  std::shared_ptr<Context> self_;
};

/// The only one that is listed.
ibv_device* sim_device();

// Each of these fills in its part of a context's extended calls.
void add_device_calls(verbs_context& calls);
void add_cq_calls(verbs_context& calls);
void add_qp_calls(verbs_context& calls);

}  // namespace cqrt::sim
