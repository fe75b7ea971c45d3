#include "runtime/pool/pool.h"

#include <oneapi/tbb/task_arena.h>

#include <string>

#include "runtime/base/thread.h"

namespace cqrt::detail {

struct Pool::Arena : tbb::task_arena {
  explicit Arena(std::size_t slots)
      : tbb::task_arena(static_cast<int>(slots), static_cast<unsigned>(slots)) {}
};

Pool::Pool(Services& services, unsigned core, const CorePlan& plan)
    : Runner(static_cast<unsigned>(plan.workers.size())),
      idle_(plan.workers.size()),
      helpers_(plan.workers.size()),
      services_(services),
      core_(core),
      tuning_(plan),
      cpus_(plan.workers),
      arena_(std::make_unique<Arena>(cpus_.size())) {
  while (workers_.size() < cpus_.size()) {
    workers_.emplace_back(*this, workers_.size(), services.watchdog);
  }
  threads_.reserve(cpus_.size());
}

Pool::~Pool() { stop(); }

void Pool::start(const std::function<void(unsigned)>& pin) {
  for (std::size_t worker = 0; worker < cpus_.size(); ++worker) {
    threads_.push_back(start_thread(
        "cqrt-pool" + std::to_string(core_) + "." + std::to_string(worker),
        {.role = Role::worker, .runtime = &services_},
        [this, &pin, worker] {
          pin(cpus_[worker]);
          arena_->initialize();  // Here, so that the host's thread does not become one of TBB's.
        },
        [this, worker] { arena_->execute([this, worker] { workers_[worker].work(); }); }));
  }
}

void Pool::stop() {
  stopping_ = true;
  idle_.wake_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void Pool::read(CoreStats& into) const {
  into.pool = core_;
  for (std::size_t index = 0; index < cpus_.size(); ++index) {
    workers_[index].read(into.workers.emplace_back(WorkerStats{.cpu = cpus_[index]}));
  }
}

void Pool::call_with_helpers(const std::function<void()>& function) {
  Pool* const pool = Worker::pool_of_this_thread();
  if (pool == nullptr || pool->threads() == 1 || pool->services_.fork.in_child()) return function();
  pool->helpers_.invite(this_thread_role().core.value_or(0));
  const auto end = [](Pool* inviter) {
    if (!inviter->services_.fork.in_child()) inviter->helpers_.end_invitation();
  };
  const std::unique_ptr<Pool, decltype(end)> invitation(pool, end);
  pool->idle_.wake_all();
  function();
}

double Pool::working_threads(Time now) const {
  double sum = 0;
  for (const Worker& worker : workers_) sum += worker.load().read(now);
  return sum;
}

}  // namespace cqrt::detail
