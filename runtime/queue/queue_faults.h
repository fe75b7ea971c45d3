#pragma once

#include <cqrt/error.h>

#include <atomic>
#include <exception>
#include <functional>
#include <utility>

#include "runtime/base/log.h"

namespace cqrt::detail {

/// A fault that lasts: `polling` until a call succeeds, and the others for good. Each is reported
/// once.
enum class Fault : unsigned { overrun = 1, device_dead = 2, polling = 4 };

/// A queue's lasting faults, and the host's `on_error`.
///
/// Thread: `tell_host` and `drop_callback` where the queue's callbacks run; the rest from any. All
/// is seq_cst: whoever adds a fault then notifies the core, which reads it.
class QueueFaults {
 public:
  /// An `on_error` of cqrt's own throws this to have the error logged, as if there were none.
  struct Unheard : std::exception {};

  explicit QueueFaults(std::function<void(const Error&)> on_error)
      : on_error_(std::move(on_error)) {}

  /// Returns whether it is news to the host.
  bool add(Fault fault);
  void remove(Fault fault) { bits_.fetch_and(~static_cast<unsigned>(fault)); }
  [[nodiscard]] bool any() const { return bits_.load() != 0; }
  [[nodiscard]] bool has(Fault fault) const {
    return (bits_.load() & static_cast<unsigned>(fault)) != 0;
  }

  /// Calls `on_error`, and logs the error if there is none or it throws.
  void tell_host(const Error& error, const Log& log) noexcept;
  void drop_callback() noexcept { on_error_ = nullptr; }

 private:
  std::function<void(const Error&)> on_error_;
  std::atomic<unsigned> bits_ = 0;
  unsigned unheard_errors_ = 0;
};

}  // namespace cqrt::detail
