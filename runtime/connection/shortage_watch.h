#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/base/services.h"
#include "runtime/device/device_events.h"

namespace cqrt::detail {

/// Counts the times that an SRQ runs low, and logs the cause. A shortage lasts until half the
/// receives are posted again. Only meanwhile does this look at the SRQ by the clock.
///
/// Thread: any; the work is the housekeeping thread's. Lifetime: that thread's mail and timers
/// share it, so that they need not share the SRQ, whose end the host must be able to predict.
class ShortageWatch final : public SrqListener, public std::enable_shared_from_this<ShortageWatch> {
 public:
  struct Finding {
    bool over = false;
    const void* culprit = nullptr;  ///< A new one is logged at once.
    std::string cause;
  };

  class Subject {
   public:
    virtual Finding examine() = 0;
    /// Has the device tell of the next shortage.
    virtual void ask_for_event() = 0;

   protected:
    ~Subject() = default;
  };

  ShortageWatch(const std::shared_ptr<Services>& services, std::string label)
      : services_(*services), label_(std::move(label)) {}

  void start(Subject& subject);
  /// Returns when the subject is no longer in use.
  void stop();

  /// Takes no lock.
  void note_shortage();
  [[nodiscard]] std::uint64_t shortages() const { return shortages_.load(); }
  [[nodiscard]] bool running_low() const { return short_.load(); }

 private:
  void on_srq_event(ibv_event_type type) override;
  void look(Duration waited);

  Services& services_;  // Its callers keep that alive.
  const std::string label_;
  // seq_cst, though neither guards any data.
  std::atomic<bool> short_ = false;
  std::atomic<std::uint64_t> shortages_ = 0;

  std::mutex mutex_;
  Subject* subject_ = nullptr;
  const void* logged_culprit_ = nullptr;
  Time next_line_{};
};

}  // namespace cqrt::detail
