#include "runtime/queue/watchdog.h"

#include <algorithm>
#include <new>
#include <utility>

#include "runtime/queue/close.h"

namespace cqrt::detail {
namespace {

constexpr Duration shortest_period = std::chrono::milliseconds(1);
constexpr Duration chore_period = std::chrono::seconds(1);
constexpr unsigned closes_named_at_once = 8;

}  // namespace

Watchdog::Watchdog(Services& services, const QueueRegistry& registry, Duration limit)
    : services_(services),
      registry_(registry),
      limit_(limit),
      next_limit_(limit),
      threads_{{.activity = &services.events.activity(), .kind = Kind::events},
               {.activity = &services.log.activity(), .kind = Kind::log}} {}

void Watchdog::watch(const Activity& activity, std::optional<unsigned> core) {
  threads_.push_back(
      {.activity = &activity, .kind = core ? Kind::core : Kind::worker, .core = core.value_or(0)});
}

void Watchdog::set_limit(Duration limit) noexcept {
  if (next_limit_.exchange(limit) != limit && !mailed_.exchange(true)) {
    services_.housekeeping.mailbox().send(*this);
  }
}

void Watchdog::deliver() noexcept {
  mailed_.exchange(false);
  limit_ = next_limit_;
  for (Thread& thread : threads_) thread.report_at = limit_;
  {
    const std::lock_guard lock(stuck_mutex_);
    stuck_.clear();
  }
  if (!started_) return;
  services_.housekeeping.timers().cancel(next_look_);
  look();
}

// A host may outlive a shortage of memory, which therefore costs only reports.

void Watchdog::start() noexcept {
  started_ = true;
  Duration period = chore_ ? chore_period : Duration::max();
  if (limit_ > Duration::zero()) period = std::clamp(limit_ / 4, shortest_period, period);
  if (period == Duration::max()) return;
  try {
    next_look_ = services_.housekeeping.timers().after(period, [this] { look(); });
  } catch (const std::bad_alloc&) {
    started_ = false;
    services_.watchdog.turn_off();  // The next thread that wakes tries again.
  }
}

void Watchdog::look() noexcept {
  const bool called =
      limit_ > Duration::zero() && std::ranges::any_of(threads_, [](const Thread& thread) {
        return thread.calls != thread.activity->calls();
      });
  try {
    const Time now = Clock::now();
    if (limit_ > Duration::zero()) look_for_stuck(now);
    if (chore_ && now >= chore_due_) {
      chore_due_ = now + chore_period;
      chore_();
    }
  } catch (const std::bad_alloc&) {
    // The next look finds the same.
  }

  if (called || !runtime_idle()) return start();
  started_ = false;
  services_.watchdog.turn_off();
  if (!runtime_idle()) services_.watchdog.turn_on();  // A thread woke, and saw it still on.
}

void Watchdog::look_for_stuck(Time now) {
  std::vector<Stuck> stuck;
  for (Thread& thread : threads_) look_at(thread, now, stuck);
  look_at_closes(now);
  const std::lock_guard lock(stuck_mutex_);
  stuck_ = std::move(stuck);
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
  if (!queue && thread.kind == Kind::worker) return;
  // A core's thread may be running a queue that it has borrowed.
  const unsigned core = queue && thread.kind != Kind::core ? queue->home().index() : thread.core;
  std::string name;
  if (queue) name = queue->name().empty() ? "#" + std::to_string(subject) : queue->name();
  stuck.push_back({core, &thread, calls, std::move(name), *thread.busy_since});

  if (time < thread.report_at) return;
  thread.report_at = time * 2;
  services_.log.write(LogLevel::warning, describe(thread, queue.get(), core, time));
}

std::string Watchdog::describe(const Thread& thread, const QueueState* queue, unsigned core,
                               Duration time) const {
  const std::string so_long = " for " + in_milliseconds(time) + " and is still running";
  const std::string callback =
      queue != nullptr ? "a callback of " + queue->label() : "a post, timer, watch or hook";
  switch (thread.kind) {
    case Kind::core:
      return callback + " has held the thread of core " + std::to_string(core) + so_long +
             "; the core's other work waits: move what blocks to a pool";
    case Kind::worker:
      return callback + " has held a worker of core " + std::to_string(core) + so_long;
    case Kind::events:
      return "on_event of " + services_.events.device() + " has held the event thread" + so_long +
             "; later calls of on_event wait, for every device";
    default:
      return "on_log or standard error has held the log thread" + so_long +
             "; later lines wait, and are dropped when too many do";
  }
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

void Watchdog::read(Stats& into) const {
  const std::lock_guard lock(stuck_mutex_);
  for (const Stuck& stuck : stuck_) {
    const Activity& activity = *stuck.thread->activity;
    if (activity.calls() != stuck.calls || activity.subject() == Activity::none) continue;
    const Duration time = Clock::now() - stuck.since;
    if (stuck.thread->kind == Kind::events) {
      into.on_event_stuck = time;
    } else if (stuck.thread->kind == Kind::log) {
      into.log_stuck = time;
    } else {
      into.cores[stuck.core].stuck.push_back({.queue = stuck.queue, .time = time});
    }
  }
}

}  // namespace cqrt::detail
