#pragma once

#include <cqrt/stats.h>

#include <functional>
#include <optional>

#include "runtime/base/owned_fd.h"
#include "runtime/core/core_runner.h"
#include "runtime/core/queue_set.h"

namespace cqrt::detail {

/// A core's loop. A turn is a plain function, which either the core's own thread or the host calls.
///
/// Thread: one caller at a time; `read` from any.
class Loop {
 public:
  struct Progress {
    unsigned completions = 0;
    bool awake = false;
  };

  /// Its arguments must outlive it. Throws Error.
  Loop(Reactor& reactor, Activity& activity, const Tuning& tuning, bool host_driven,
       const CoreLinks& links);

  /// Before the first `poll`.
  void start();

  /// Takes turns, and sleeps between them when that pays, until `stop`.
  void run();
  void stop() { stopping_ = true; }

  /// One turn for a host, which does its own sleeping: it leaves the reactor's fd readable unless
  /// the core would now sleep.
  Progress poll(unsigned budget);

  /// For a host, on any thread: returns when there is work, at the timeout, on a signal, or when
  /// the loop has shut down.
  void sleep_for_host(Duration timeout) const;

  /// After the last turn: leaves nothing that would keep the fd of a host readable.
  void shut_down();

  /// Returns whether it found work. Must not throw.
  void set_turn_hook(std::function<bool()> hook) {
    turn_hook_ = std::move(hook);
    turn_has_extras_ = true;
  }
  /// Its queues are told one by one.
  void follow_tuning() { set_.clock.follow(set_.tuning.wait, set_.tuning.max_spin); }
  void add_watch() { ++watches_; }
  void remove_watch() { --watches_; }
  QueueSet& queues() { return set_; }
  Runner& runner() { return runner_; }

  void read(CoreStats& into) const;

 private:
  unsigned turn(unsigned budget);
  unsigned serve_hot_queues(unsigned budget);
  void see_to_the_rest();
  void see_to_extras();
  void follow_routine();
  bool take_routine_turns(unsigned turns);
  [[nodiscard]] unsigned turns_before_clock() const;
  void keep_time_while_working();
  bool idle_and_ready_to_sleep();
  void look_at_fds();
  void fall_asleep();
  void wake_up();
  void show_work_to_host(bool work_remains);

  QueueSet set_;
  const ForkGuard& fork_;
  std::function<bool()> turn_hook_;
  unsigned turns_since_clock_ = 0;
  Time fds_seen_at_{};
  unsigned watches_ = 0;
  bool timers_due_ = false;
  bool turn_has_extras_ = false;  // A hook, or strands. One flag, so that one test covers both.
  bool stopping_ = false;
  bool asleep_ = false;
  std::optional<OwnedFd> work_signal_;  // Only for a host, as is the next.
  std::optional<OwnedFd> end_signal_;
  Counter work_shown_;
  CoreRunner runner_{set_, turn_has_extras_};
};

}  // namespace cqrt::detail
