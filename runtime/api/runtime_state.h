#pragma once

#include <cqrt/runtime.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/api/pin_keeper.h"
#include "runtime/base/housekeeper.h"
#include "runtime/config/placement.h"
#include "runtime/core/core_state.h"
#include "runtime/device/device_state.h"
#include "runtime/monitor/stats_server.h"
#include "runtime/pool/pool.h"
#include "runtime/queue/watchdog.h"

namespace cqrt::detail {

class RuntimeState;

/// Lets a handle that may outlive the Runtime use it while it is there.
struct RuntimeLink {
  std::shared_mutex mutex;  ///< Shared while `runtime` is in use.
  RuntimeState* runtime = nullptr;
};

/// Puts a runtime's parts together, and starts and stops them in order. The changing of its
/// settings is in reconfigure.cc.
///
/// Thread: `start` and `stop` from the owner; the rest from any.
class RuntimeState {
 public:
  /// Starts no thread. Throws Error.
  RuntimeState(const Config& config, RuntimeOptions options);

  /// If it throws, call `stop`.
  void start();
  void stop();
  /// See Runtime::reconfigure.
  void reconfigure(const Config& config);

  [[nodiscard]] const Services& services() const { return *services_; }
  [[nodiscard]] const std::vector<Core>& cores() const { return handles_; }
  /// As it was at the start.
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] Stats stats();
  [[nodiscard]] const std::shared_ptr<RuntimeLink>& link() const { return link_; }
  [[nodiscard]] const std::shared_ptr<Retirements>& retirements() const { return retirements_; }
  [[nodiscard]] std::span<const std::shared_ptr<CoreState>> core_states() const { return cores_; }
  /// Throws Error, starting with `label`, unless the device is one of this runtime's.
  void check_owns(const DeviceState* device, const std::string& label) const;

  /// `context` owns nothing if it is borrowed. With no `port`, the device gets its first active
  /// one.
  std::shared_ptr<DeviceState> add_device(const std::shared_ptr<ibv_context>& context,
                                          DeviceOptions options, std::optional<unsigned> port = {});
  /// Warns if no core is on the node of a device that the config had no say in.
  void warn_if_far(const DeviceState& device);
  std::shared_ptr<QueueState> create_queue(const std::shared_ptr<DeviceState>& device,
                                           QueueOptions options);

 private:
  struct KnownDevice {
    std::weak_ptr<DeviceState> state;
    std::weak_ptr<DeviceEvents> events;
  };

  Pool& pool_for(const CorePlan& plan, unsigned core);
  void add_core(const CorePlan& plan, bool host_driven);
  [[nodiscard]] std::vector<CorePlan> plans_of_cores(const Plan& plan, const Config& config) const;
  void set_slow_limit(Duration limit);
  /// Gives the queue's CQ its core's moderation. `was_on` says whether it may have had another.
  void moderate(QueueState& queue, bool was_on);
  void close_queues();
  std::shared_ptr<DeviceState> find_device(ibv_context* context,
                                           std::unique_lock<std::mutex>& lock);

  const Config config_;
  const RuntimeOptions options_;
  const Placement placement_;
  const std::shared_ptr<Services> services_;
  const std::shared_ptr<Retirements> retirements_;
  const std::shared_ptr<RuntimeLink> link_ = std::make_shared<RuntimeLink>();
  QueueRegistry registry_;
  Closer closer_;
  PinKeeper pins_;
  Watchdog watchdog_;
  Housekeeper housekeeper_;
  std::map<unsigned, std::unique_ptr<Pool>> pools_;  // By CorePlan::pool.
  std::vector<std::shared_ptr<CoreState>> cores_;
  std::vector<Core> handles_;
  std::vector<CoreState*> without_thread_;  // The host's cores, and any that failed to start.
  std::atomic<std::uint64_t> last_queue_id_ = 0;
  std::unique_ptr<StatsServer> stats_server_;  // Only if the config asks for one.

  std::mutex reconfiguring_;  // Spans a change, and guards the next.
  std::vector<std::string> warnings_ = placement_.plan().warnings;
  // Spans each ibv_modify_cq too, so that the last one of a CQ has the latest value.
  std::mutex moderation_mutex_;
  std::vector<std::optional<Moderation>> moderations_;  // By core.

  std::mutex devices_mutex_;
  std::map<ibv_context*, KnownDevice> devices_;
};

}  // namespace cqrt::detail
