#pragma once

#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "cli/soak/checked_queue.h"
#include "cli/soak/dice.h"
#include "cli/soak/ledger.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// What a wr_id holds.
struct RequestId {
  std::uint32_t number;
  std::uint16_t episode;  ///< Tells the entries of other episodes, and markers, from its own.
  std::uint8_t connection;
  std::uint8_t is_receive;
};

/// A QP of random make that is connected to itself, its traffic, and the reference for what must
/// arrive by when.
///
/// Thread: any. Lifetime: as for CheckedQueue.
class Connection {
 public:
  static constexpr unsigned widest_window = 256;

  /// `id` gives the episode and the connection. Each work queue has up to `window` requests
  /// outstanding, a power of two. Throws if the device refuses.
  Connection(const std::shared_ptr<Stage>& stage, RequestId id, CheckedQueue& send_queue,
             CheckedQueue& receive_queue, unsigned window, Dice dice);

  [[nodiscard]] CheckedQueue& send_queue() const { return sends_.queue; }
  [[nodiscard]] CheckedQueue& receive_queue() const { return receives_.queue; }

  /// Sends `count` more requests: a window now, and the rest from `take`.
  void send(unsigned count);
  /// Keeps `depth` sends outstanding, as a loaded daemon would, or ends that if it is zero. A
  /// stream also ends by itself, since endless traffic would hide a standstill from the driver.
  void stream(unsigned depth);
  /// Checks entries that a CheckedQueue::Consumer got, and refills the windows.
  void take(const CheckedQueue& queue, std::span<const ibv_wc> entries, std::uint64_t time);
  /// How many completions are sure to come without anybody's help.
  [[nodiscard]] unsigned awaited() const;
  /// Fences the send queue, and checks in the callback that nothing was left behind.
  void fence();

  enum class Failure { moved_to_error, bad_remote_address, fatal_event };
  /// Returns false if the QP is in no state to fail. `fatal_event` needs the software device.
  bool fail(Failure failure);

  /// Raises an event that is no fault. Until the host acks it, the QP cannot be destroyed.
  void raise_harmless_event();

  /// Each ends the QP through one of its queues, by the call of that name, and then runs `then`.
  void retire(bool through_send_queue, const Action& then);
  void release(bool through_send_queue, const Action& then);
  /// Destroys the QP with no drain.
  void abandon();
  /// For the driver, after the queues have finished: counts what was lost.
  void finish();

 private:
  enum class Traffic {
    writes,
    sends,
    sends_to_srq,
    unanswered_sends,  ///< No receive is posted, so the send queue fills and stays full.
    never_connected,
  };

  struct WorkQueue {
    CheckedQueue& queue;
    Ledger ledger;
  };

  template <typename Object>
  using Owned = std::unique_ptr<Object, int (*)(Object*)>;

  void create_qp();
  bool stop();
  void destroy_qp();
  void let_queues_close();
  /// `call` asks the owner to end the QP, and returns its refusal.
  void end_through(Recall recall, CheckedQueue& owner, const Action& then,
                   const std::function<std::error_code()>& call);
  void on_retired(std::error_code error, CheckedQueue& owner);
  void on_released(const CheckedQueue& owner);
  [[nodiscard]] std::chrono::nanoseconds retire_limit() const;
  [[nodiscard]] CheckedQueue& other_than(const CheckedQueue& queue) const;
  [[nodiscard]] Whereabouts whereabouts() const;
  [[nodiscard]] bool can_drain() const;
  [[nodiscard]] bool drained() const;
  [[nodiscard]] bool may_fail_to_retire(int error) const;
  [[nodiscard]] bool may_time_out() const;
  [[nodiscard]] bool completes_as_it_posts() const;
  [[nodiscard]] std::uint32_t must_complete(const WorkQueue& side) const;
  void violation(Count count, const std::string& message, std::uint64_t amount = 1) const;

  // Under the mutex.
  [[nodiscard]] bool receives() const;
  [[nodiscard]] unsigned count_awaited() const;
  [[nodiscard]] bool may_deliver_after_release(const CheckedQueue& queue) const;
  void feed_stream();
  void refill();
  void post_receives(std::uint32_t count);
  void post_sends(std::uint32_t count);
  void note_refusal(int error);
  [[nodiscard]] std::uint64_t wr_id(std::uint32_t number, bool is_receive) const;
  [[nodiscard]] ibv_sge word(std::size_t index) const;

  Stage& stage_;
  const std::weak_ptr<Stage> shared_stage_;
  const RequestId id_;
  const unsigned window_;
  const unsigned signal_interval_;
  Traffic traffic_;
  std::atomic<bool> retired_while_open_ = false;  // So the retire holds both queues open.

  mutable std::mutex mutex_;  // Guards the rest.
  WorkQueue sends_;
  WorkQueue receives_;
  std::uint32_t wanted_ = 0;  // Sends in all.
  unsigned stream_depth_ = 0;
  unsigned stream_batches_left_ = 0;
  bool sabotaged_ = false;
  bool spoil_next_send_ = false;
  bool broken_ = false;   // A request has failed.
  bool stopped_ = false;  // It is being retired or abandoned.
  bool stopped_before_close_ = false;
  bool confirmed_ = false;  // By `retire`. `release` does not say whether it could drain.
  std::uint64_t released_at_ = UINT64_MAX;  // On the Stage's clock.
  const CheckedQueue* released_through_ = nullptr;
  std::array<std::uint64_t, 2> memory_{};
  Owned<ibv_mr> region_{nullptr, testing::dereg_mr};
  Owned<ibv_srq> srq_{nullptr, testing::destroy_srq};
  Owned<ibv_qp> qp_{nullptr, testing::destroy_qp};
};

}  // namespace cqrt::soak
