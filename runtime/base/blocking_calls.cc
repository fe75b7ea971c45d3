#include "runtime/base/blocking_calls.h"

#include <cqrt/error.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/base/thread.h"

namespace cqrt::detail {
namespace {

/// A healthy ibv_destroy_cq takes a few milliseconds at most.
constexpr Duration blocked_after = std::chrono::milliseconds(100);

}  // namespace

struct BlockingCalls::Helper {
  enum State { idle, busy, overdue, ended } state = idle;
  Time since{};
  std::function<void()> on_overdue{};
  std::thread thread{};
};

struct BlockingCalls::Shared {
  [[nodiscard]] bool any(Helper::State state) const {
    return std::ranges::find(helpers, state, &Helper::state) != helpers.end();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Call> waiting;
  std::list<Helper> helpers;
  bool stopping = false;
};

BlockingCalls::BlockingCalls(Services& services)
    : services_(services), shared_(std::make_shared<Shared>()) {}

BlockingCalls::~BlockingCalls() { stop(); }

void BlockingCalls::start(std::function<void()> on_thread_start) {
  on_thread_start_ = std::move(on_thread_start);
  const std::lock_guard lock(shared_->mutex);
  add_thread();
}

void BlockingCalls::add_thread() {
  std::list<Helper> added(1);
  Helper& helper = added.front();
  helper.thread =
      start_thread("cqrt-destroy", {.role = Role::housekeeper, .runtime = &services_},
                   on_thread_start_, [shared = shared_, &helper] { serve(*shared, helper); });
  shared_->helpers.splice(shared_->helpers.end(), added);
}

void BlockingCalls::serve(Shared& shared, Helper& self) {
  std::unique_lock lock(shared.mutex);
  while (self.state != Helper::ended) {
    shared.changed.wait(lock, [&] { return shared.stopping || !shared.waiting.empty(); });
    if (shared.waiting.empty()) return;
    Call call = std::move(shared.waiting.front());
    shared.waiting.pop_front();
    self.state = Helper::busy;
    self.since = Clock::now();
    self.on_overdue = std::move(call.on_overdue);
    lock.unlock();
    std::exchange(call.run, nullptr)();
    lock.lock();
    self.on_overdue = nullptr;
    const bool surplus = shared.waiting.empty() && shared.any(Helper::idle);
    self.state = surplus ? Helper::ended : Helper::idle;
    if (shared.stopping) shared.changed.notify_all();
  }
}

void BlockingCalls::submit(Call call) {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->waiting.push_back(std::move(call));
  }
  shared_->changed.notify_one();
  keep_checking();
}

void BlockingCalls::keep_checking() {
  if (std::exchange(checking_, true)) return;
  services_.housekeeping.timers().after(blocked_after, [this] {
    checking_ = false;
    if (check()) keep_checking();
  });
}

/// Returns whether there is still a call to watch.
bool BlockingCalls::check() {
  std::vector<std::function<void()>> overdue;
  bool watching = false;
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->helpers.remove_if([](Helper& helper) {
      if (helper.state == Helper::ended) helper.thread.join();  // It needs the mutex no more.
      return helper.state == Helper::ended;
    });
    const Time now = Clock::now();
    bool all_blocked = true;
    for (Helper& helper : shared_->helpers) {
      if (helper.state == Helper::busy && now - helper.since >= patience) {
        helper.state = Helper::overdue;
        if (helper.on_overdue) overdue.push_back(std::exchange(helper.on_overdue, nullptr));
      }
      all_blocked &= helper.state != Helper::idle && now - helper.since >= blocked_after;
    }
    watching = shared_->any(Helper::busy) || !shared_->waiting.empty();
    try {
      if (all_blocked && !shared_->waiting.empty()) add_thread();
    } catch (const Error& error) {
      services_.log.write(LogLevel::debug, error.what());  // The next check tries again.
    }
  }
  for (const auto& on_overdue : overdue) on_overdue();
  return watching;
}

void BlockingCalls::stop() {
  std::unique_lock lock(shared_->mutex);
  if (std::exchange(shared_->stopping, true)) return;
  shared_->changed.notify_all();
  const auto settled = [this] { return !shared_->any(Helper::busy) && shared_->waiting.empty(); };
  while (!shared_->changed.wait_for(lock, blocked_after, settled)) {
    lock.unlock();
    check();
    lock.lock();
  }
  for (Helper& helper : shared_->helpers) {
    if (helper.state == Helper::overdue) helper.thread.detach();
  }
  lock.unlock();
  // Only this thread changes the list, or touches the handles.
  for (Helper& helper : shared_->helpers) {
    if (helper.thread.joinable()) helper.thread.join();
  }
}

}  // namespace cqrt::detail
