// How new settings reach each part of a running runtime.

#include <algorithm>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "runtime/api/runtime_state.h"

namespace cqrt::detail {

void RuntimeState::reconfigure(const Config& config) {
  // All that can fail comes first, so that a failure changes nothing.
  Plan plan = placement_.replan(config);
  const std::vector<CorePlan> plans = plans_of_cores(plan, config);
  struct News {
    bool tuning = false;
    bool moderation = false;
  };
  std::vector<News> news(cores_.size());
  std::vector<std::string> new_warnings = plan.warnings;
  std::unique_lock lock(reconfiguring_);
  services_->log.set_level(config.log_level);

  watchdog_.set_limit(config.stall_limit);
  retirements_->stall_limit = config.stall_limit;
  set_slow_limit(config.slow_limit);
  for (std::size_t index = 0; index < cores_.size(); ++index) {
    news[index].tuning = cores_[index]->follow(plans[index]);
    if (Pool* const pool = cores_[index]->links().pool) pool->follow(plans[index]);
    const std::lock_guard moderating(moderation_mutex_);
    const std::optional<Moderation>& moderation = plans[index].moderation;
    news[index].moderation = std::exchange(moderations_[index], moderation) != moderation;
  }
  // A queue that this misses has yet to reach its core and `moderate`, and gets the settings there.
  for (auto queue = registry_.after(0); queue; queue = registry_.after(queue->id())) {
    const News& its = news[queue->home().index()];
    if (its.tuning) queue->notify_core();
    if (its.moderation) moderate(*queue, /*was_on=*/true);
  }

  std::erase_if(new_warnings, [this](const std::string& warning) {
    return std::ranges::find(warnings_, warning) != warnings_.end();
  });
  warnings_ = std::move(plan.warnings);
  lock.unlock();
  if (cores_.front()->host_driven()) return;  // The warnings are about threads that it lacks.
  for (const std::string& warning : new_warnings) services_->log.write(LogLevel::warning, warning);
}

void RuntimeState::set_slow_limit(Duration limit) {
  const Ticks ticks = services_->slow_calls.set_limit(limit);
  for (const auto& core : cores_) {
    core->activity().timer.set_limit(ticks);
    core->site(/*pooled=*/false).runner->time_waits(ticks != 0);
  }
  for (const auto& [number, pool] : pools_) {
    for (Worker& worker : pool->workers()) worker.activity().timer.set_limit(ticks);
    pool->time_waits(ticks != 0);
  }
}

void RuntimeState::moderate(QueueState& queue, bool was_on) {
  const std::lock_guard lock(moderation_mutex_);
  const std::optional<Moderation>& moderation = moderations_[queue.home().index()];
  if ((!moderation && !was_on) || !queue.lifecycle.try_hold(Hold::call)) return;
  try {
    queue.cq.device().moderate(queue.cq.handle(), moderation.value_or(Moderation{}));
  } catch (const std::bad_alloc&) {
    // Only the warning that the device has refused is lost.
  }
  queue.release(Hold::call);
}

}  // namespace cqrt::detail
