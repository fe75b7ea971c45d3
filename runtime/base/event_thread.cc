#include "runtime/base/event_thread.h"

#include <utility>

#include "runtime/base/thread.h"

namespace cqrt::detail {
namespace {

constexpr Duration longest_short_call = std::chrono::milliseconds(100);

}  // namespace

void EventThread::start(const void* runtime, const std::function<void()>& on_thread_start) {
  const std::lock_guard lock(mutex_);
  if (stopping_ || thread_.joinable()) return;
  thread_ = start_thread("cqrt-events", {.role = Role::housekeeper, .runtime = runtime},
                         on_thread_start, [this] { serve(); });
  id_ = thread_.get_id();
}

void EventThread::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  std::thread thread = std::move(thread_);
  lock.unlock();
  changed_.notify_all();
  if (thread.joinable()) thread.join();
}

void EventThread::post(std::string device, std::function<void()> call) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  calls_.push_back({std::move(device), std::move(call)});
  changed_.notify_all();
}

void EventThread::serve() {
  while (!fork_.in_child()) {
    std::unique_lock lock(mutex_);
    call_began_.reset();
    changed_.notify_all();
    if (calls_.empty()) activity_.sleep();
    changed_.wait(lock, [this] { return stopping_ || !calls_.empty(); });
    if (calls_.empty()) return;
    device_ = std::move(calls_.front().device);
    std::function<void()> call = std::move(calls_.front().run);
    calls_.pop_front();
    call_began_ = Clock::now();
    lock.unlock();

    activity_.wake();
    const Activity::Scope scope(activity_, Activity::no_queue);
    std::exchange(call, nullptr)();
  }
}

bool EventThread::held_up() const {
  const std::lock_guard lock(mutex_);
  return held_up_at(Clock::now());
}

bool EventThread::held_up_at(Time now) const {
  return stopping_ || (call_began_ && now - *call_began_ >= longest_short_call);
}

void EventThread::wait_until(const std::function<bool()>& done) {
  std::unique_lock lock(mutex_);
  if (std::this_thread::get_id() == id_) return;
  while (!done() && !held_up_at(Clock::now())) changed_.wait_for(lock, longest_short_call / 4);
}

std::string EventThread::device() const {
  const std::lock_guard lock(mutex_);
  return device_;
}

}  // namespace cqrt::detail
