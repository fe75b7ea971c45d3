#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "runtime/base/milestones.h"
#include "runtime/core/channel.h"
#include "runtime/core/gaps.h"
#include "runtime/core/loan.h"
#include "runtime/core/queue_set.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

class DirectWait;

/// The core's side of a queue. It reads the CQ's events, and holds the token to poll and arm it,
/// which removes the races between those calls. The data path is in polled_queue.cc and
/// routine_turn.h, the lending of the token in polled_queue_lending.cc, and the rest in
/// polled_queue_control.cc.
///
/// Thread: the core's. Lifetime: owns itself until it is detached.
class PolledQueue final : private Poller {
 public:
  static void attach(QueueSet& set, std::shared_ptr<QueueState> queue);

  PolledQueue(QueueSet& set, std::shared_ptr<QueueState> queue);

  /// Takes one turn, of at most `limit` completions, and returns how many it took. The caller has
  /// taken the queue off the hot list, and puts it back if it is still hot.
  unsigned serve(unsigned limit);
  /// Whether its last turn has shown that the next can be `serve_routinely`.
  [[nodiscard]] bool routine() const { return routine_ != Routine::none; }
  /// Takes a turn with one poll, while the queue is on the hot list of its `set`, and returns what
  /// the poll did. Unless that is positive, take it off the list and call `end_routine`.
  int serve_routinely(QueueSet& set);
  void end_routine(int poll_result);
  [[nodiscard]] bool hot() const { return heat_ == Heat::hot; }

  void on_event();
  void end_loan(Loan::Contents contents);

  PolledQueue* next = nullptr;

 private:
  enum class Heat : std::uint8_t {
    fresh,    ///< Being attached.
    hot,      ///< Polled every turn.
    cold,     ///< Armed and found empty afterwards: its event makes it hot.
    lent,     ///< Another thread has its token, and gives it back when it is needed here.
    paused,   ///< Held back by its consumer, which makes it hot when it has caught up.
    failing,  ///< Its calls fail, and a timer makes it hot if they are worth another try.
    spent,    ///< Closing, and polled for the last time.
  };

  enum class Routine : std::uint8_t { none, batches, in_place };

  /// What one poll has led to.
  struct Step {
    unsigned count = 0;
    bool emptied = true;
  };

  // The data path.
  /// Whether a handler has forked, and this is the child.
  [[nodiscard]] bool in_child() const { return set_.links.services->fork.in_child(); }
  bool has_room();
  void pause();
  Step take_batch(unsigned most);
  Step read_in_place(unsigned most);
  int read_routinely();
  bool note_poll(int result);
  [[nodiscard]] Routine next_routine() const;
  void note_arrival();
  void dispatch(BatchBuffer& buffer, unsigned count);
  void on_empty();
  [[nodiscard]] bool worth_keeping_hot() const;
  void make_hot();
  void leave_hot_list(Heat heat);

  // Lending.
  [[nodiscard]] DirectWait* direct() const;
  void note_hand_over();
  void note_long_gap(Duration gap);
  [[nodiscard]] bool needs_core() const;
  bool lend();
  void recall();
  void come_home(PollToken token, int failed_poll);

  // The rest.
  void reconsider() override;
  void follow_tuning();
  void after_polling(Milestone& milestone) override;
  void after_taking(Milestone& milestone) override;
  void poll_rest(std::function<void()> action) override;
  PollToken detach() override;
  void pass_milestones(bool cq_empty);
  void watch_consumer();
  void tell_waiters();
  void do_without_events();
  void on_failed_poll(int result);
  void on_failure(const char* call, int error, std::uint8_t& failures);
  void retry_later(unsigned failures);
  void cancel_retry();
  void note_recovery();
  void end_pause();

  QueueSet& set_;
  const std::shared_ptr<QueueState> queue_;
  PollToken token_;
  unsigned budget_ = 0;
  const unsigned ring_size_;
  Heat heat_ = Heat::fresh;
  bool armed_ = false;               // From the arming until its event is read.
  std::uint8_t warmth_ = 0;          // Batches that were handed over since it was last quiet.
  Routine routine_ = Routine::none;  // All that the core is told of the queue clears it.
  unsigned handled_seen_ = 0;        // Modulo 2^32.
  std::uint64_t polled_ = 0;         // While nothing counts on it, routine turns leave it as it is.
  std::uint64_t poll_limit_ = UINT64_MAX;  // Set by poll_rest.
  // The small members after this one fill its padding, since every idle queue pays for them.
  [[no_unique_address]] Gaps gaps_;
  bool paused_ : 1 = false;
  bool closing_ : 1 = false;
  bool ripe_ : 1 = false;  // Its next turn tries to lend it.
  bool given_up_ : 1 = false;
  bool eventless_ : 1 = false;      // It can never be armed, so it never goes cold.
  std::uint8_t poll_failures_ = 0;  // In a row and up to 255, as is the next.
  std::uint8_t arm_failures_ = 0;
  std::int16_t waiters_error_ = 0;
  Loan* loan_ = nullptr;    // While a runner has the token.
  Milestones milestones_;   // Against `polled_`.
  Channel* const channel_;  // Null if the CQ has none.
};

}  // namespace cqrt::detail
