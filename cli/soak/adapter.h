#pragma once

#include <cqrt/runtime.h>
#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>

#include "cli/soak/allowances.h"
#include "cli/soak/dice.h"
#include "cli/soak/event_forwarder.h"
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
  Adapter(Runtime& runtime, const std::string& name, std::optional<unsigned> gid_index,
          Tally& tally);
  /// Makes a software device and lends it to the runtime. With `delays`, its events are forwarded
  /// late.
  Adapter(Runtime& runtime, const testing::SoftOptions& options, Tally& tally,
          std::optional<Dice> delays = {});

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
  /// Joins two new QPs, or one to itself, on the port and the GID that the user chose.
  void connect(ibv_qp* first, ibv_qp* second) const {
    testing::connect(first, second, gid_index_, device_.port());
  }
  /// Null on a real device.
  [[nodiscard]] const testing::SoftDevice* soft() const { return soft_ ? &*soft_ : nullptr; }
  [[nodiscard]] const Allowances& allowances() const { return allowances_; }
  /// Null if cqrt reads the events.
  [[nodiscard]] const EventForwarder* forwarder() const { return forwarder_.get(); }
  [[nodiscard]] bool reuses_qp_numbers() const { return reuses_qp_numbers_; }
  /// Whether a QP on an SRQ is sure to raise the event that confirms its drain.
  [[nodiscard]] bool confirms_srq_drains() const { return confirms_srq_drains_; }

  /// Takes a software device's port down and up again.
  void flap_port();
  /// Returns when `on_event` has heard of every flap.
  void await_port_events() const;

 private:
  struct PortEvents {
    std::mutex mutex;
    std::condition_variable changed;
    std::uint64_t raised = 0;
    std::uint64_t heard = 0;
  };

  [[nodiscard]] DeviceOptions checking_port_events(Tally& tally) const;
  void allocate_pd();

  std::shared_ptr<PortEvents> port_ = std::make_shared<PortEvents>();
  std::optional<testing::SoftDevice> soft_;
  Device device_;
  std::unique_ptr<EventForwarder> forwarder_;
  std::optional<unsigned> gid_index_;
  Allowances allowances_;
  bool confirms_srq_drains_ = false;
  bool reuses_qp_numbers_ = false;
  std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd_{nullptr, testing::dealloc_pd};
};

}  // namespace cqrt::soak
