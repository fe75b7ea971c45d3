#include "runtime/core/loop.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/probes.h"
#include "runtime/core/routine_turn.h"

namespace cqrt::detail {
namespace {

// An empty epoll_wait costs about 200 ns, so fds are looked at by the clock and not every turn.
constexpr Duration fd_period_working = std::chrono::microseconds(10);
constexpr Duration fd_period_spinning = std::chrono::microseconds(1);
// Between readings of the clock: if something could be waiting for its turn, and if nothing can.
constexpr unsigned turns_while_others_wait = 2;
constexpr unsigned turns_while_alone = 32;

}  // namespace

Loop::Loop(Reactor& reactor, Activity& activity, const Tuning& tuning, bool host_driven,
           const CoreLinks& links)
    : set_{.reactor = reactor,
           .activity = activity,
           .tuning = tuning,
           .links = links,
           .clock{SpinWindow(tuning.wait, tuning.max_spin), host_driven}},
      fork_(links.services->fork) {
  if (!host_driven) return;
  work_signal_.emplace(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
  end_signal_.emplace(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd");
  if (const int error = set_.reactor.watch(work_signal_->get(), EPOLLIN, nullptr); error != 0) {
    throw call_failed("runtime", "epoll_ctl", error);
  }
  show_work_to_host(true);  // The first turn.
}

[[gnu::always_inline]] inline unsigned Loop::serve_hot_queues(unsigned budget) {
  unsigned taken = 0;
  for (auto left = set_.hot_count.get(); left != 0 && taken < budget; --left) {
    PolledQueue& queue = *set_.hot.pop();
    taken += queue.serve(budget - taken);
    if (queue.hot()) set_.hot.push(queue);
    if (left > 1 && fork_.in_child()) break;
  }
  return taken;
}

[[gnu::always_inline]] inline void Loop::see_to_the_rest() {
  if (set_.reactor.mailbox().has_mail()) [[unlikely]] {
    set_.clock.note_work();
    set_.reactor.mailbox().deliver_some(fork_);
  }
  if (timers_due_) [[unlikely]] {
    timers_due_ = false;
    set_.clock.note_work();
    set_.reactor.timers().run_due(set_.clock.now(), fork_);
  }
  if (turn_has_extras_) see_to_extras();
}

[[gnu::always_inline]] inline unsigned Loop::turn(unsigned budget) {
  const unsigned taken = serve_hot_queues(budget);
  see_to_the_rest();
  return taken;
}

/// Serves the hot queues in their order, for at most that many turns, as long as each is routine
/// and no mail comes. The core has nothing else to look at meanwhile. Returns false if it stopped
/// early.
[[gnu::noinline]] bool Loop::take_routine_turns(unsigned turns) {
  QueueSet& set = set_;
  const Mailbox& mailbox = set.reactor.mailbox();
  const ForkGuard::Flag fork = fork_.flag();
  set.activity.timer.forget();
  for (auto left = set.hot_count.get() * turns; left != 0; --left) {
    PolledQueue& queue = *set.hot.front();
    if (!queue.routine()) return false;
    if (const int result = queue.serve_routinely(set); result <= 0) [[unlikely]] {
      set.hot.pop();
      queue.end_routine(result);
      if (queue.hot()) set.hot.push(queue);
      return false;
    }
    set.hot.rotate();
    if (mailbox.has_new_mail() || fork.in_child()) return false;
  }
  return true;
}

/// Stays with the hot queues for as long as they are saturated and nothing else is to be done.
void Loop::follow_routine() {
  while (!turn_has_extras_ && !timers_due_ && !set_.hot.empty() && set_.hot.front()->routine() &&
         !set_.reactor.mailbox().has_mail() && !stopping_ && !fork_.in_child()) {
    const unsigned turns = turns_before_clock();
    const bool all_taken = take_routine_turns(turns);
    turns_since_clock_ += all_taken ? turns - 1 : 0;
    if (!all_taken) see_to_the_rest();
    set_.clock.take_worked();
    keep_time_while_working();
    if (!all_taken) return;
  }
}

void Loop::see_to_extras() {
  if (runner_.has_strands()) runner_.serve();
  if (turn_hook_ && !fork_.in_child() && turn_hook_()) set_.clock.note_work();
  turn_has_extras_ = turn_hook_ || runner_.has_strands();
}

/// How many turns a working core takes before it reads the clock again. It is at least one.
inline unsigned Loop::turns_before_clock() const {
  const bool alone = set_.cold_count == 0 && watches_ == 0 && set_.reactor.timers().empty();
  const unsigned period = alone ? turns_while_alone : turns_while_others_wait;
  return period - std::min(period - 1, turns_since_clock_);
}

inline void Loop::keep_time_while_working() {
  const bool due = turns_before_clock() == 1;
  ++turns_since_clock_;
  if (!due) return;

  const Time before = set_.clock.now();
  const Time now = set_.clock.refresh();
  // Beside turns this slow, a reading for each costs nothing.
  turns_since_clock_ = now - before >= fd_period_working ? turns_while_others_wait : 0;
  timers_due_ = set_.reactor.timers().due(now);
  if (now - fds_seen_at_ >= fd_period_working) look_at_fds();
}

void Loop::start() {
  set_.activity.wake();
  set_.clock.start();
}

void Loop::run() {
  start();
  while (!stopping_ && !fork_.in_child()) {
    turn(UINT_MAX);
    if (set_.clock.take_worked()) {
      keep_time_while_working();
      follow_routine();
    } else if (idle_and_ready_to_sleep()) {
      fall_asleep();
      set_.reactor.fetch(/*block=*/true);
      wake_up();
    }
  }
}

Loop::Progress Loop::poll(unsigned budget) {
  if (asleep_) {
    if (!set_.reactor.fetch(/*block=*/false)) return {};
    wake_up();
    if (fork_.in_child()) return {};
  }
  const unsigned taken = turn(budget);
  if (set_.clock.take_worked()) {
    keep_time_while_working();
  } else if (idle_and_ready_to_sleep()) {
    fall_asleep();
  }
  if (work_signal_) show_work_to_host(!asleep_);
  return {.completions = taken, .awake = !asleep_};
}

void Loop::sleep_for_host(Duration timeout) const {
  if (work_shown_.get() != 0) return;  // Saves the system call; the fd has the last word.
  std::array<pollfd, 2> fds = {{{set_.reactor.fd(), POLLIN, 0}, {end_signal_->get(), POLLIN, 0}}};
  const timespec limit = to_timespec(Time(timeout));
  ppoll(fds.data(), fds.size(), &limit, nullptr);
}

void Loop::shut_down() {
  set_.activity.sleep();
  set_.reactor.timers().clear();
  if (!work_signal_) return;
  show_work_to_host(false);
  eventfd_write(end_signal_->get(), 1);
  set_.reactor.unwatch(set_.reactor.mailbox().fd());
  set_.reactor.unwatch(set_.reactor.timers().fd());
}

bool Loop::idle_and_ready_to_sleep() {
  set_.clock.note_idleness();
  turns_since_clock_ = 0;
  timers_due_ = set_.reactor.timers().due(set_.clock.now());
  if (timers_due_) return false;
  const bool polling = !set_.hot.empty() || runner_.has_strands();
  if (!polling && !set_.clock.worth_spinning()) return set_.reactor.prepare_to_sleep();
  set_.clock.spin();
  if (!polling || set_.clock.now() - fds_seen_at_ >= fd_period_spinning) look_at_fds();
  return false;
}

void Loop::look_at_fds() {
  // An event matters only to a cold queue, so a core whose queues are all hot makes no system call.
  if (set_.cold_count == 0 && watches_ == 0) return;
  fds_seen_at_ = set_.clock.now();
  if (set_.reactor.fetch(/*block=*/false)) set_.reactor.dispatch();
}

void Loop::fall_asleep() {
  asleep_ = true;
  set_.clock.fall_asleep();
  set_.activity.sleep();
}

void Loop::wake_up() {
  probe::wake();
  asleep_ = false;
  set_.reactor.mailbox().woke_up();
  set_.activity.wake();
  set_.clock.wake_up();
  fds_seen_at_ = set_.clock.now();
  timers_due_ = set_.reactor.timers().due(set_.clock.now());
  set_.reactor.dispatch();
}

void Loop::show_work_to_host(bool work_remains) {
  if ((work_shown_.get() != 0) == work_remains || fork_.in_child()) return;
  work_shown_.set(work_remains ? 1 : 0);
  eventfd_t count = 1;
  if (work_remains) {
    eventfd_write(work_signal_->get(), count);
  } else {
    eventfd_read(work_signal_->get(), &count);
  }
}

void Loop::read(CoreStats& into) const {
  set_.clock.read(into);
  into.completions = set_.completions.get() + set_.loans.completions() +
                     set_.direct_completions.load(std::memory_order_relaxed);
  into.batch_size = set_.histograms.size.read();
  into.handoff_delay_ns = set_.histograms.handoff_delay.read();
  into.handler_time_ns = set_.histograms.handler_time.read();
  into.cq_wait_ns = set_.histograms.cq_wait.read();
  into.hot_queues = static_cast<unsigned>(set_.hot_count.get()) + runner_.strands();
}

}  // namespace cqrt::detail
