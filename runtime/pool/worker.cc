#include "runtime/pool/worker.h"

#include <oneapi/tbb/task.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>

#include "runtime/base/probes.h"
#include "runtime/base/thread.h"
#include "runtime/pool/pool.h"

namespace cqrt::detail {
namespace {

/// With two, one can run a handler without first waking another to watch the other queues.
constexpr unsigned lookers_wanted = 2;

Pool*& this_threads_pool() {
  thread_local constinit Pool* pool = nullptr;
  return pool;
}

}  // namespace

Worker::Worker(Pool& pool, std::size_t index, WatchdogSwitch& watchdog)
    : activity_(watchdog),
      pool_(pool),
      index_(index),
      window_(pool.tuning_.wait, pool.tuning_.max_spin),
      guard_(window_.adaptive()) {}

Pool* Worker::pool_of_this_thread() {
  // A worker that drives a host's core is that core for the time being.
  return this_thread_role().role == Role::worker ? this_threads_pool() : nullptr;
}

void Worker::work() {
  this_threads_pool() = &pool_;
  const ForkGuard& fork = pool_.services_.fork;
  // Its context has no parent, since it is first used outside any task, and run_and_wait resets it:
  // a handler that cancels it drops nobody else's work.
  tbb::task_group group;

  const auto take_turns = [&] {
    tbb::task_group_context& context = *tbb::task::current_context();
    do {
      while (turn_.has_more()) {
        turn_.step(*this);
        if (fork.in_child() || context.is_group_execution_cancelled()) return;
      }
      if (one_too_many()) return;
      // A turn that found no work has left nothing behind in TBB, so the next can share its task.
    } while (prolong_turn() || (!turn_.worked && next_turn()));
  };

  clockid_t cpu_clock = 0;
  pthread_getcpuclockid(pthread_self(), &cpu_clock);
  cpu_clock_.store(cpu_clock, std::memory_order_relaxed);
  account_.enter(TimeAccount::working, Clock::now());
  activity_.wake();
  while (!fork.in_child()) {
    const bool stopping = pool_.stopping_.load();  // Read first, so that it hides no work.
    if (!turn_.has_more() && !next_turn()) {
      if (stopping) break;
      wait_for_work();
      continue;
    }
    // run_and_wait runs the task on this thread and allocates nothing, so no worker ever waits
    // inside TBB for another. Isolation keeps other handlers' tasks out of a parallel_for.
    tbb::this_task_arena::isolate([&] { group.run_and_wait(take_turns); });
    sleep_if_one_too_many();
  }
  if (!fork.in_child()) pool_.helpers_.leave_arena(index_);
  activity_.sleep();
  account_.enter(TimeAccount::asleep, Clock::now());
}

void Worker::read(WorkerStats& into) const {
  account_.read(into);
  into.queue_id = activity_.subject();
  const clockid_t clock = cpu_clock_.load(std::memory_order_relaxed);
  if (timespec time{}; clock != 0 && clock_gettime(clock, &time) == 0) {
    into.cpu_time = std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
  }
}

void Worker::follow_tuning() {
  if (window_.follow(pool_.tuning_.wait, pool_.tuning_.max_spin)) {
    guard_ = SpinGuard(window_.adaptive());
  }
}

bool Worker::next_turn() {
  if (!pool_.run_queue().advance(turn_)) return false;
  turn_.begin(activity_);
  this_thread_role().core = turn_.core;
  if (!looking_ && pool_.run_queue().has_work()) pool_.wake();
  return true;
}

/// Stays with a strand that has the pool to itself. The way round by the run queue moves three more
/// cache lines between the core and the worker.
bool Worker::prolong_turn() {
  constexpr unsigned most_looks = 64;  // A microsecond or two.
  unsigned looks = window_.length() > Duration::zero() && !crowded() ? most_looks : 1;
  while (pool_.run_queue().may_prolong(turn_)) {
    if (RunQueue::prolong(turn_)) return true;
    if (--looks == 0) break;
    cpu_relax();
  }
  return false;
}

/// Otherwise each lent queue would keep a worker spinning, however little work they all bring.
bool Worker::one_too_many() const {
  return looking_ && !window_.endless() && now_ - idle_since_ >= SpinWindow::shortest &&
         pool_.idle_.looking() > lookers_wanted;
}

void Worker::sleep_if_one_too_many() {
  if (turn_.has_more() || !one_too_many()) return;
  pool_.run_queue().finish(turn_);
  sleep();
}

void Worker::note_work() noexcept {
  if (!looking_) return;
  window_.observe(now_ - idle_since_);
  stop_looking();
  if (pool_.run_queue().has_work()) pool_.wake();
}

void Worker::stop_looking() {
  looking_ = false;
  load_.set_working(true, now_);
  account_.enter(TimeAccount::working, now_);
  pool_.idle_.stop_looking();
}

Time Worker::note_idleness() noexcept {
  now_ = Clock::now();
  activity_.timer.forget();
  follow_tuning();
  if (looking_) {
    guard_.spin(now_, idle_since_);
    return now_;
  }
  looking_ = true;
  idle_since_ = now_;
  load_.set_working(false, now_);
  account_.enter(TimeAccount::spinning, now_);
  pool_.idle_.start_looking();
  return now_;
}

void Worker::wait_for_work() {
  constexpr unsigned looks_between_times = 16;
  if (!looking_) note_idleness();
  if (pool_.helpers_.invited()) return help();
  if (now_ - idle_since_ >= window_.length() || crowded()) return sleep();
  do {
    for (unsigned looks = 0; looks < looks_between_times; ++looks) {
      if (pool_.run_queue().has_work() || pool_.calls_every_worker()) return;
      cpu_relax();
    }
  } while (note_idleness() - idle_since_ < window_.length() && !crowded());
}

void Worker::help() {
  window_.observe(now_ - idle_since_);
  stop_looking();
  this_thread_role().core = pool_.helpers_.core();
  pool_.helpers_.help(index_, [this] { return pool_.has_unseen_work(); });
}

void Worker::sleep() {
  activity_.sleep();
  account_.enter(TimeAccount::asleep, now_);
  pool_.idle_.sleep(index_, [this] {
    return pool_.has_unseen_work() || pool_.calls_every_worker() ||
           !window_.follows(pool_.tuning_.wait, pool_.tuning_.max_spin);
  });
  probe::wake();
  activity_.wake();
  now_ = Clock::now();
  account_.enter(TimeAccount::spinning, now_);
  follow_tuning();
}

}  // namespace cqrt::detail
