#pragma once

#include <cqrt/queue.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <system_error>

#include "runtime/base/activity.h"
#include "runtime/base/mailbox.h"
#include "runtime/base/strand.h"
#include "runtime/queue/access.h"
#include "runtime/queue/backlog.h"
#include "runtime/queue/burst.h"
#include "runtime/queue/home.h"
#include "runtime/queue/lifecycle.h"
#include "runtime/queue/queue_counters.h"
#include "runtime/queue/wait_list.h"

namespace cqrt::detail {

class DeviceState;

/// What a queue asks of the core that polls it.
///
/// Thread: the core's.
class Poller {
 public:
  Poller() = default;
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  /// Something in the QueueState has changed.
  virtual void reconsider() = 0;
  /// Runs `action` on the core when all that is now in the CQ is ahead of any callback that
  /// `action` starts.
  virtual void after_delivery(std::function<void()> action) = 0;

 protected:
  ~Poller() = default;
};

/// A fault that lasts. Each is reported once.
enum class Fault : unsigned { overrun = 1, device_dead = 2, polling = 4 };

/// All of a queue that more than one thread sees. It calls the host's callbacks and contains what
/// they throw. The core's own part is a Poller.
///
/// Thread: any, unless a member says otherwise. Lifetime: shared by the host's handles and, until
/// `on_closed` has run, the runtime.
class QueueState final : public std::enable_shared_from_this<QueueState>, private Message {
 public:
  /// Slots that a CQ gets beyond its depth, for the markers that `retire` posts: one for each of a
  /// QP's work queues, and more on a deep CQ, which many QPs may share.
  static unsigned marker_reserve(unsigned depth) { return std::min(2 + depth / 512, most_markers); }

  QueueState(std::uint64_t id, std::shared_ptr<Home> home, QueueOptions options, unsigned budget);
  QueueState(const QueueState&) = delete;
  QueueState& operator=(const QueueState&) = delete;
  ~QueueState();

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// "queue 'NAME'", for messages.
  [[nodiscard]] std::string label() const { return label_for(id_, name_); }
  static std::string label_for(std::uint64_t id, const std::string& name);
  [[nodiscard]] Home& home() const { return *home_; }
  [[nodiscard]] unsigned budget() const { return strand_.budget; }
  [[nodiscard]] bool pooled() const { return strand_.gate != nullptr; }
  [[nodiscard]] bool parallel() const { return parallel_; }
  [[nodiscard]] WaitList* wait_list() const { return wait_list_.get(); }
  /// How many bursts may be polled and not yet handled; zero if the core calls the handler.
  [[nodiscard]] unsigned ring_size() const;
  [[nodiscard]] QueueStats stats() const;

  // The CQ.

  /// Before the queue is shared.
  void set_cq(ibv_cq* cq, unsigned depth, std::shared_ptr<DeviceState> device);
  [[nodiscard]] ibv_cq* cq() const { return cq_.load(); }
  /// At least as many entries as the CQ holds.
  [[nodiscard]] unsigned capacity() const { return capacity_.load(); }
  /// How many markers fit in the CQ beside the host's requests.
  [[nodiscard]] unsigned marker_room() const { return marker_room_.load(); }
  /// Valid under a Hold.
  [[nodiscard]] DeviceState& device() const { return *device_; }
  /// `resize_cq` runs only if the queue is open, and the CQ and device stay while it does.
  std::error_code resize(unsigned depth, const std::function<int(ibv_cq*)>& resize_cq);
  /// On the core, after the last handler. `cq()` is null from then on.
  void withdraw_cq() { cq_.store(nullptr); }
  /// Before the CQ is destroyed. May block. Returns the queue's share of the device.
  std::shared_ptr<DeviceState> let_go_of_device();

  // Requests to the core.

  void close() noexcept;
  /// No further completion reaches the host.
  void discard() noexcept;
  /// Discards and closes, for the owner's destructor.
  void orphan() noexcept;
  [[nodiscard]] bool orphaned() const { return orphaned_.load(); }
  [[nodiscard]] bool discarding() const { return discarding_.load(); }
  /// Has the core call Poller::reconsider. Lock-free, and allocates nothing.
  void notify_core() noexcept;
  void release(Hold hold) noexcept;
  /// Runs `callback` where the handler runs, and releases a Hold::callback that the caller took.
  /// Like the other requests it ends the process if memory runs out: a hold that was never
  /// released would hang the close.
  void post(std::function<void()> callback) noexcept;
  /// The same, when all that is now in the CQ has been handled.
  void fence(std::function<void()> callback, bool on_core = false) noexcept;

  // A drain is a fence or a retirement that still needs completions to be taken. A wait object
  // keeps its waiters while it has one.
  void begin_drain() noexcept;
  void end_drain() noexcept;
  [[nodiscard]] bool draining() const { return drains_.load() != 0; }

  /// A waiter has been told that the queue is closed, and will not come back. What has arrived
  /// since is dropped rather than have a drain wait for it.
  void dismiss_waiter() noexcept;

  // Faults.

  /// An `on_error` of cqrt's own throws this to have the error logged, as if there were none.
  struct Unheard : std::exception {};

  /// Passes an error to `on_error`, unless it is time for `on_closed`.
  void report(const Error& error);
  /// Reports a lasting fault, unless the host has been told of it.
  void fail(Fault fault, const Error& error);
  void recover_from(Fault fault) { faults_.fetch_and(~static_cast<unsigned>(fault)); }
  [[nodiscard]] bool has(Fault fault) const {
    return (faults_.load() & static_cast<unsigned>(fault)) != 0;
  }

  // Delivery.

  /// Calls the handler, on the thread that `activity` belongs to.
  void handle(BatchBuffer& burst, Activity& activity) noexcept {
    if (burst.sampled_at == Time{}) [[likely]] {
      call_handler(burst, activity);
    } else {
      handle_timed(burst, activity);
    }
  }
  /// On the core: passes a burst to the pool or the waiters.
  void hand_over(BatchBuffer& burst);
  /// The consumer is done with a burst that was handed over.
  void finish(BatchBuffer& burst) noexcept;
  void keep(BatchBuffer& burst) noexcept;
  /// Drops one owner of a burst that was kept.
  void disown(BatchBuffer& burst) noexcept;
  /// On the core: runs `callback` after every handler call and callback started so far.
  void run_in_order(std::function<void()> callback);
  /// As the last callback: calls `on_closed`, and destroys the host's callbacks.
  void call_on_closed(std::error_code error) noexcept;

  Lifecycle lifecycle;
  QueueCounters counters;
  Poller* poller = nullptr;  ///< The core's alone. Null before it has the queue, and after.
  /// Markers that were posted and not yet polled. It rises before each post, so the core sees it.
  std::atomic<unsigned> markers_in_flight = 0;
  LeaseCount leases;

 private:
  class CallbackTask;

  static constexpr unsigned most_markers = 64;

  void deliver() noexcept override;  // The message that notify_core sends.

  void call_handler(BatchBuffer& burst, Activity& activity) noexcept {
    if (discarding()) [[unlikely]] {
      return;
    }
    const Activity::Scope scope(activity, id_);
    try {
      on_completions_(Access::make<Batch>(burst.entries.data(), burst.size()));
    } catch (...) {
      contain_exception("on_completions", parallel_);
    }
  }
  void handle_timed(BatchBuffer& burst, Activity& activity) noexcept;
  void call(const std::function<void()>& callback, Activity& activity) noexcept;
  void call_on_error(const Error& error) noexcept;
  void contain_exception(const char* thrower, bool others_running) noexcept;
  void note_size(const ibv_cq* cq, unsigned depth);

  // These are rarely written, and keep what the core writes, above, off the cache lines of what
  // consumers write, below.
  const std::uint64_t id_;
  const std::shared_ptr<Home> home_;
  std::function<void(Batch)> on_completions_;
  const bool parallel_;
  std::atomic<bool> discarding_ = false;  // seq_cst: see DriverSeat::wait_out_turn.
  std::atomic<bool> waiter_dismissed_ = false;
  std::atomic<bool> orphaned_ = false;
  std::atomic<bool> notice_sent_ = false;
  unsigned unheard_errors_ = 0;
  std::atomic<unsigned> faults_ = 0;
  std::atomic<unsigned> drains_ = 0;
  std::atomic<unsigned> capacity_ = 0;
  std::atomic<unsigned> marker_room_ = 0;
  std::atomic<ibv_cq*> cq_ = nullptr;
  const std::unique_ptr<WaitList> wait_list_;
  const std::string name_;
  std::function<void(const Error&)> on_error_;
  std::function<void(std::error_code)> on_closed_;
  std::shared_ptr<DeviceState> device_;
  std::shared_ptr<QueueState> self_while_mailed_;
  Strand strand_;

 public:
  Backlog backlog;
};

}  // namespace cqrt::detail
