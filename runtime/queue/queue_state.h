#pragma once

#include <cqrt/queue.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <system_error>

#include "runtime/base/text.h"
#include "runtime/delivery/consumer.h"
#include "runtime/device/cq.h"
#include "runtime/queue/home_core.h"
#include "runtime/queue/lifecycle.h"
#include "runtime/queue/queue_counters.h"
#include "runtime/queue/queue_faults.h"

namespace cqrt::detail {

class QueueTimers;

/// A queue: its identity, its parts, and the requests that other threads make of its core.
///
/// Thread: any, unless a member says otherwise. Lifetime: shared by the host's handles and, until
/// `on_closed` has run, the runtime.
class QueueState final : public std::enable_shared_from_this<QueueState>,
                         public Consumer::Owner,
                         public CqListener,
                         private Mail {
 public:
  /// `pooled` says whether the callbacks run in the core's pool. The CQ has yet to be created.
  QueueState(std::uint64_t id, std::shared_ptr<HomeCore> home, bool pooled, QueueOptions options,
             unsigned ack_batch);
  ~QueueState();

  [[nodiscard]] std::uint64_t id() const { return consumer.queue_id(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// "queue 'NAME'", for messages.
  [[nodiscard]] std::string label() const { return queue_label(id(), name_); }
  [[nodiscard]] HomeCore& home() const { return *home_; }
  [[nodiscard]] QueueStats stats() const;
  [[nodiscard]] bool in_place() const { return range() != 0; }
  /// Before the queue is shared. Throws Error.
  void create_cq(const std::shared_ptr<DeviceState>& device, unsigned depth, bool own_channel,
                 bool timestamps);

  /// Has the core call Poller::reconsider.
  void notify_core() noexcept override;
  void release(Hold hold) noexcept;
  /// Runs `callback` where the handler runs, or returns false if the close has gone too far. If it
  /// throws std::bad_alloc, it has done nothing.
  bool post(std::function<void()> callback);
  /// The same, when all that is now in the CQ has been handled.
  bool fence(std::function<void()> callback, bool on_core = false);
  std::error_code resize(unsigned depth);
  /// On the core: runs `callback` after every handler call and callback started so far.
  void run_in_order(std::function<void()> callback) {
    consumer.run_in_order(
        std::make_unique<Consumer::Callback>(consumer, shared_from_this(), std::move(callback)),
        home_->activity());
  }

  /// The first call allocates.
  QueueTimers& timers();
  /// On the core, when the queue leaves it.
  void detach_timers();
  /// For a queue of cqrt's own, which must end its QPs first: has a close by the host or by the
  /// Runtime call `closer`, which then calls Closer::request in its own time. `stats` lists the
  /// endpoints with `lister`. Call it once.
  void make_cqrts_own(std::function<void()> closer, std::function<void(QueueStats&)> lister);
  /// The close that the host or the Runtime asks for.
  void close() noexcept;

  // These span a fence or a retirement: see WaitList::retain.
  void retain_waiters() noexcept;
  void release_waiters() noexcept;

  /// Reports a lasting fault, unless the host has been told of it.
  void fail(Fault fault, const Error& error);

  // What the core writes for each batch comes first, and what workers write comes last, so that
  // they share no cache line.
  QueueCounters counters;
  Lifecycle lifecycle;
  Poller* poller = nullptr;  ///< The core's alone. Null before it has the queue, and after.
  Cq cq;                     ///< Its device is valid under a Hold.
  QueueFaults faults;

 private:
  class Post;
  class Fence;
  struct Extras;

  Extras& extras();
  [[nodiscard]] bool is_cqrts_own() const;

  [[nodiscard]] unsigned range() const {
    return consumer.entries() == nullptr ? 0 : consumer.entries()->range;
  }
  /// Whether no extended poll can be open while the calling thread is where it is.
  [[nodiscard]] bool excludes_extended_poll() const;
  [[nodiscard]] bool closing() const override { return lifecycle.closing(); }
  [[nodiscard]] bool in_child() const override { return home_->services().fork.in_child(); }
  void request_turn() noexcept override { home_->request_turn(); }
  void deliver() noexcept override;  // The mail that notify_core sends.
  void on_exception(const char* thrower, bool others_running) noexcept override;
  void on_slow_call(CallTimes times) noexcept override;
  void on_unread_entries() noexcept override;
  void on_fault_event(const DeviceEvent& event) override;
  void on_death(const DeviceEvents& device) override;
  /// Passes an error to `on_error`, unless it is time for `on_closed`.
  void report(const Error& error);

  const std::string name_;
  const std::shared_ptr<HomeCore> home_;  // Before the consumer, which borrows its buffers.
  std::shared_ptr<QueueState> self_while_mailed_;
  std::atomic<Extras*> extras_ = nullptr;  // Owned. seq_cst: a load pairs with the exchange.
  [[no_unique_address]] Lane lane_;  // For its posts and fences. The next three fill its padding.
  std::atomic<bool> notice_sent_ = false;
  std::atomic_flag resizing_;  // A lock.

 public:
  /// Markers that a retirement waits for. It rises before each post, so whoever polls sees it.
  std::atomic<std::uint16_t> markers_in_flight = 0;
  Consumer consumer;
};

}  // namespace cqrt::detail
