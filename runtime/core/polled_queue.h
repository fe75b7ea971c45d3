#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <list>
#include <memory>

#include "runtime/base/spin_window.h"
#include "runtime/base/timers.h"
#include "runtime/core/channel.h"
#include "runtime/core/queue_set.h"
#include "runtime/queue/ack_counter.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

/// The core's side of a queue. It alone reads the CQ's events, arms it and polls it, which removes
/// the races between those calls. The data path is in polled_queue.cc, and the rest in
/// polled_queue_control.cc.
///
/// Thread: the core's. Lifetime: owns itself until it has passed the CQ on to be destroyed.
class PolledQueue final : private Poller {
 public:
  static void attach(QueueSet& set, std::shared_ptr<QueueState> queue);

  PolledQueue(QueueSet& set, std::shared_ptr<QueueState> queue);

  /// Takes one turn, of at most `limit` completions, and returns how many it took. The caller has
  /// taken the queue off the hot list, and puts it back if it is still hot.
  unsigned serve(unsigned limit);
  [[nodiscard]] bool hot() const { return heat_ == Heat::hot; }

  void on_event();

  PolledQueue* next = nullptr;

 private:
  enum class Heat : std::uint8_t {
    hot,      ///< Polled every turn.
    cold,     ///< Armed and found empty afterwards: its event makes it hot.
    parked,   ///< Stalled or failing: its consumer or a timer makes it hot.
    drained,  ///< Closing, and polled for the last time.
  };

  /// Something to do when a count has reached `position`.
  struct Mark {
    std::uint64_t position;
    std::function<void()> action;
  };

  // The data path.
  bool has_room();
  void stall();
  void dispatch(BatchBuffer& burst);
  void sift(BatchBuffer& burst);
  void on_empty();
  [[nodiscard]] bool worth_keeping_hot() const;
  void make_hot();
  void leave_hot_list(Heat heat);

  // The rest.
  void reconsider() override;
  void after_delivery(std::function<void()> action) override;
  void after_polling(std::function<void()> action);
  void pass_poll_marks(bool cq_empty);
  void watch_consumer();
  void tell_waiters();
  void on_failure(const char* call, int error, unsigned& failures);
  void park_until_retry(unsigned failures);
  void note_recovery();
  void begin_last_drain();
  void end_last_drain();
  void detach();

  QueueSet& set_;
  const std::shared_ptr<QueueState> queue_;
  ibv_cq* const cq_;
  const unsigned budget_;
  const unsigned ring_size_;
  Heat heat_ = Heat::parked;
  bool armed_ = false;  // From the arming until its event is read.
  bool empty_ = true;
  bool stalled_ = false;
  bool closing_ = false;
  bool given_up_ = false;
  unsigned handled_seen_ = 0;   // Modulo 2^32.
  unsigned poll_failures_ = 0;  // In a row, as is the next.
  unsigned arm_failures_ = 0;
  int waiters_error_ = 0;
  std::uint64_t polled_ = 0;
  std::uint64_t poll_limit_ = UINT64_MAX;  // Set when the last drain begins.
  Time empty_since_{};
  SpinWindow window_;
  std::list<Mark> poll_marks_;  // Against `polled_`.
  std::list<Mark> wait_marks_;  // Against the bursts that waiters have taken.
  Channel& channel_;
  AckCounter acks_;
  Timers::Id retry_timer_{};
  std::unique_ptr<PolledQueue> self_;
};

}  // namespace cqrt::detail
