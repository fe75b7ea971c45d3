#include "runtime/pool/pool.h"

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <utility>

#include "runtime/base/thread.h"

namespace cqrt::detail {

struct Pool::Arena : tbb::task_arena {
  explicit Arena(std::size_t slots)
      : tbb::task_arena(static_cast<int>(slots), static_cast<unsigned>(slots)) {}
};

Pool::Pool(Services& services, std::string name, std::vector<unsigned> cpus, SpinWindow window)
    : idle_(cpus.size()),
      services_(services),
      name_(std::move(name)),
      cpus_(std::move(cpus)),
      initial_window_(window),
      arena_(std::make_unique<Arena>(cpus_.size())) {
  while (activities_.size() < cpus_.size()) activities_.emplace_back(services.watchdog);
  threads_.reserve(cpus_.size());
}

Pool::~Pool() { stop(); }

void Pool::start(const std::function<void(unsigned)>& pin) {
  for (std::size_t worker = 0; worker < cpus_.size(); ++worker) {
    threads_.push_back(start_thread(
        name_ + "." + std::to_string(worker), {.role = Role::worker, .runtime = &services_},
        [this, &pin, worker] {
          pin(cpus_[worker]);
          arena_->initialize();  // Here, so that the host's thread does not become one of TBB's.
        },
        [this, worker] { arena_->execute([this, worker] { work(worker); }); }));
  }
}

void Pool::stop() {
  stopping_ = true;
  idle_.wake_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void Pool::submit(Strand& strand, Task& task) noexcept {
  if (!strand.inbox.push(task)) return;  // A worker knows of the strand, and will look again.
  run_queue_.add(strand);
  idle_.wake_one();
}

void Pool::work(std::size_t worker) {
  Activity& activity = activities_[worker];
  ThreadRole& role = this_thread_role();
  SpinWindow window = initial_window_;
  // A context of the worker's own, which run_and_wait resets: a handler that cancels it drops
  // nobody else's work.
  tbb::task_group_context context(tbb::task_group_context::isolated);
  tbb::task_group group(context);
  Turn turn;
  std::shared_ptr<void> strand_owner;

  const auto run_tasks = [&] {
    while (!turn.tasks.empty() && !context.is_group_execution_cancelled()) {
      if (auto owner = turn.tasks.pop()->run(activity)) strand_owner = std::move(owner);
      if (turn.tasks.empty()) linger(turn, window);
    }
  };

  activity.wake();
  while (!services_.fork.in_child()) {
    const bool found = run_queue_.advance(turn);
    strand_owner.reset();
    if (!found && !wait_for_turn(worker, window, turn)) break;
    if (run_queue_.has_work()) idle_.wake_one();

    role.core = turn.strand->core;
    // run_and_wait runs the task on this thread and allocates nothing, so no worker ever waits
    // inside TBB for another. Isolation keeps other handlers' tasks out of a parallel_for.
    while (!turn.tasks.empty()) {
      tbb::this_task_arena::isolate([&] { group.run_and_wait(run_tasks); });
    }
  }
  activity.sleep();
}

/// Stays with a strand that has the pool to itself. The way round by the run queue moves three more
/// cache lines between the core and the worker.
void Pool::linger(Turn& turn, const SpinWindow& window) {
  constexpr unsigned most_looks = 64;  // A microsecond or two.
  unsigned looks = window.length() > Duration::zero() ? most_looks : 1;
  while (run_queue_.may_prolong(turn) && !services_.fork.in_child()) {
    if (RunQueue::prolong(turn) || --looks == 0) return;
    cpu_relax();
  }
}

bool Pool::wait_for_turn(std::size_t worker, SpinWindow& window, Turn& turn) {
  const auto called = [this] { return run_queue_.has_work() || stopping_.load(); };
  const Time idle_since = Clock::now();
  const Time spin_until = deadline_after(idle_since, window.length());
  for (Time now = idle_since; true; now = Clock::now()) {
    const bool stopping = stopping_.load();  // Read first, so that it hides no work.
    if (now < spin_until) {
      idle_.spin(spin_until, called);
    } else {
      activities_[worker].sleep();
      idle_.sleep(worker, called);
      activities_[worker].wake();
    }
    if (run_queue_.advance(turn)) break;
    if (stopping) return false;
  }
  window.observe(Clock::now() - idle_since);
  return true;
}

}  // namespace cqrt::detail
