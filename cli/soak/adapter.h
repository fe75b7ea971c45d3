#pragma once

#include <cqrt/runtime.h>
#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>

#include "cli/soak/report.h"

namespace cqrt::soak {

/// Returns `object`, or throws with errno if the verbs call gave null.
template <typename Object>
Object* created(Object* object, const char* call) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category(), call);
  return object;
}

/// A device, with what its connections share.
///
/// Thread: any.
class Adapter {
 public:
  /// Opens the device of that name.
  Adapter(Runtime& runtime, const std::string& name, std::optional<unsigned> gid_index);
  /// Borrows a software device that was made with `options`, and checks its port events.
  Adapter(Runtime& runtime, const testing::SoftDevice& soft, const testing::SoftOptions& options,
          Tally& tally);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
  [[nodiscard]] std::optional<unsigned> gid_index() const { return gid_index_; }
  /// Null on a real device.
  [[nodiscard]] const testing::SoftDevice* soft() const { return soft_ ? &*soft_ : nullptr; }
  /// Whether a QP on an SRQ is sure to raise the event that confirms its drain.
  [[nodiscard]] bool confirms_srq_drains() const { return confirms_srq_drains_; }

  /// Takes a borrowed software device's port down and up again.
  void flap_port();
  [[nodiscard]] bool port_events_pending() const { return port_->heard != port_->raised; }

 private:
  struct PortEvents {
    std::mutex raising;
    std::atomic<std::uint64_t> raised = 0;
    std::atomic<std::uint64_t> heard = 0;
  };

  void allocate_pd();

  std::shared_ptr<PortEvents> port_ = std::make_shared<PortEvents>();
  Device device_;
  std::optional<testing::SoftDevice> soft_;
  std::optional<unsigned> gid_index_;
  bool confirms_srq_drains_ = false;
  std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd_{nullptr, testing::dealloc_pd};
};

}  // namespace cqrt::soak
