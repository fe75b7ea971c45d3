#pragma once

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tests/support/waiting.h"

namespace cqrt::test {

/// CQRT_TEST_DEVICE, or "soft".
std::string device_under_test();

struct RigOptions {
  unsigned cores = 1;
  unsigned workers = 0;  ///< For each core.
  WaitMode wait = WaitMode::adaptive;
  /// A software device that behaves like this. If empty, the device under test.
  std::optional<testing::SoftOptions> soft{};
  DeviceOptions device{};
  RuntimeOptions runtime{};
  std::function<void(Config&)> adjust{};
};

Config config_for(const RigOptions& options);

/// A runtime with one device, whose log is kept.
struct Rig {
  explicit Rig(RigOptions options = {});

  Queue queue(QueueOptions options) const {
    if (adapt_queues != nullptr) adapt_queues(options);
    return runtime->create_queue(device, std::move(options));
  }
  /// Adds completions with the ids `first` and up, on a software device.
  void inject(const QueueRef& queue, std::uint64_t first, unsigned count = 1) const;
  /// Waits until every core has read its mail, has no hot queue and has gone to sleep.
  [[nodiscard]] bool falls_asleep() const;
  /// Whether some line of the log contains both.
  [[nodiscard]] bool logged(std::string_view text, std::string_view more = {}) const;

  /// Lets a program run a suite again on queues of another kind. Set it before any test.
  static inline void (*adapt_queues)(QueueOptions& options) = nullptr;

  Journal<std::string> log;
  std::optional<testing::SoftDevice> soft;  ///< Empty on a real device.
  Device device;
  std::unique_ptr<Runtime> runtime;
};

/// A handler that expects the ids 0, 1, 2, ... and counts what differs.
class Sequence {
 public:
  void take(const ibv_wc& entry) {
    if (entry.wr_id != count_ || entry.status != IBV_WC_SUCCESS) ++faults_;
    ++count_;
  }
  void take(Batch batch) {
    for (const ibv_wc& entry : batch) take(entry);
  }
  std::function<void(Batch)> handler() {
    return [this](Batch batch) { take(batch); };
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] std::uint64_t faults() const { return faults_; }
  /// Waits for that many, and returns whether exactly those came, in order.
  [[nodiscard]] bool reaches(std::uint64_t total) const {
    return eventually([&] { return count_ >= total; }) && count_ == total && faults_ == 0;
  }

 private:
  std::atomic<std::uint64_t> count_ = 0;
  std::atomic<std::uint64_t> faults_ = 0;
};

/// The Error that `action` throws, or one with no code.
Error error_from(const std::function<void()>& action);
bool mentions(const Error& error, std::string_view text);

// What the process holds now.
unsigned open_fds();
unsigned live_threads();
/// How often the kernel has switched the thread with that id out; empty unless it is asleep.
std::string switches_while_asleep(const std::string& thread);

}  // namespace cqrt::test
