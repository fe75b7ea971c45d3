#include "runtime/queue/watchdog.h"

#include <algorithm>
#include <utility>

#include "runtime/queue/close.h"

namespace cqrt::detail {
namespace {

constexpr Duration shortest_period = std::chrono::milliseconds(1);
constexpr unsigned closes_named_at_once = 8;

std::string in_milliseconds(Duration time) {
  return std::to_string(std::chrono::duration_cast<std::chrono::milliseconds>(time).count()) +
         " ms";
}

}  // namespace

void Watchdog::watch(const Activity& activity, std::optional<unsigned> core) {
  threads_.push_back({.activity = &activity, .core = core});
}

void Watchdog::start() {
  if (limit_ <= Duration::zero()) return;
  services_.housekeeping.timers().after(std::max(limit_ / 4, shortest_period), [this] { look(); });
}

void Watchdog::look() {
  const Time now = Clock::now();
  bool called = false;
  std::vector<Stuck> stuck;
  for (Thread& thread : threads_) {
    called |= thread.calls != thread.activity->calls();
    look_at(thread, now, stuck);
  }
  {
    const std::lock_guard lock(stuck_mutex_);
    stuck_ = std::move(stuck);
  }
  look_at_closes(now);

  if (called || !runtime_idle()) return start();
  services_.watchdog.turn_off();
  if (!runtime_idle()) services_.watchdog.turn_on();  // A thread woke, and saw it still on.
}

bool Watchdog::runtime_idle() const {
  return !services_.watchdog.closes_pending() &&
         std::ranges::none_of(threads_, [](const Thread& one) { return one.activity->awake(); });
}

void Watchdog::look_at(Thread& thread, Time now, std::vector<Stuck>& stuck) {
  const std::uint64_t subject = thread.activity->subject();
  const std::uint64_t calls = thread.activity->calls();
  if (std::exchange(thread.calls, calls) != calls || subject == Activity::none) {
    thread.busy_since.reset();
  }
  if (subject == Activity::none) return;
  if (!thread.busy_since) {
    thread.busy_since = now;
    thread.report_at = limit_;
  }
  const Duration time = now - *thread.busy_since;
  if (time < limit_) return;

  const std::shared_ptr<QueueState> queue = registry_.find(subject);
  if (!queue && !thread.core) return;
  const unsigned core = queue ? queue->home().index() : *thread.core;
  std::string name;
  if (queue) name = queue->name().empty() ? "#" + std::to_string(subject) : queue->name();
  stuck.push_back({core, &thread, calls, std::move(name), *thread.busy_since});

  if (time < thread.report_at) return;
  thread.report_at = time * 2;
  services_.log.write(
      LogLevel::warning,
      (queue ? "a callback of " + queue->label() : "a post, timer, watch or hook") + " has held " +
          (thread.core ? "the thread of core " : "a worker of core ") + std::to_string(core) +
          " for " + in_milliseconds(time) + " and is still running" +
          (thread.core ? "; the core's other work waits: move what blocks to a pool" : ""));
}

void Watchdog::look_at_closes(Time now) {
  if (!services_.watchdog.closes_pending()) return close_report_at_.clear();
  if (now - last_close_report_ < limit_) return;

  std::unordered_map<std::uint64_t, Duration> still_waiting;
  unsigned due = 0;
  for (const auto& queue : registry_.all()) {
    if (!queue->lifecycle.closing() || queue->lifecycle.step() == CloseStep::done) continue;
    const Duration time = now - queue->lifecycle.close_began();
    if (time < limit_) continue;
    Duration& report_at = still_waiting[queue->id()] = close_report_at_[queue->id()];
    if (time < report_at) continue;
    report_at = time * 2;
    if (++due > closes_named_at_once) continue;
    services_.log.write(LogLevel::warning, queue->label() + " on core " +
                                               std::to_string(queue->home().index()) +
                                               " has been closing for " + in_milliseconds(time) +
                                               ", and waits for " + Closer::awaited_by(*queue));
  }
  if (due > closes_named_at_once) {
    services_.log.write(LogLevel::warning,
                        std::to_string(due - closes_named_at_once) + " more closes are waiting");
  }
  if (due != 0) last_close_report_ = now;
  close_report_at_ = std::move(still_waiting);
}

std::vector<StuckCallback> Watchdog::stuck_on(unsigned core) const {
  std::vector<StuckCallback> result;
  const std::lock_guard lock(stuck_mutex_);
  for (const Stuck& stuck : stuck_) {
    const Activity& activity = *stuck.thread->activity;
    if (stuck.core == core && activity.calls() == stuck.calls &&
        activity.subject() != Activity::none) {
      result.push_back({.queue = stuck.queue, .time = Clock::now() - stuck.since});
    }
  }
  return result;
}

}  // namespace cqrt::detail
