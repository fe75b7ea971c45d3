#include "runtime/base/slow_calls.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <new>

#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

constexpr std::size_t kept_of_each_kind = 8;
constexpr unsigned lines_per_period = 5;
constexpr Duration log_period = std::chrono::seconds(5);

std::string name_of_this_thread() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return name.data();
}

double milliseconds(Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace

Ticks SlowCalls::set_limit(Duration limit) {
  {
    const std::lock_guard lock(mutex_);
    limit_ = limit;
  }
  if (limit == Duration::zero()) return 0;
  return std::llround(std::ceil(static_cast<double>(limit.count()) / nanoseconds_per_tick()));
}

void SlowCalls::report(std::uint64_t queue_id, const std::string& queue, CallTimes times) noexcept {
  if (fork_.in_child()) return;
  {
    const std::lock_guard lock(mutex_);
    ++count_;
  }
  try {
    const auto in_nanoseconds = [scale = nanoseconds_per_tick()](Ticks ticks) {
      return Duration(std::llround(static_cast<double>(ticks) * scale));
    };
    const SlowCall call{.queue_id = queue_id,
                        .queue = queue,
                        .thread = name_of_this_thread(),
                        .waited = in_nanoseconds(times.waited),
                        .ran = in_nanoseconds(times.ran),
                        .ended = std::chrono::system_clock::now()};
    std::string line = record(call);
    try {
      if (hook_) hook_(call);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (may_log()) line = "on_slow threw: " + describe_current_exception();
    }
    if (!line.empty()) log_.write(LogLevel::warning, line);
  } catch (const std::bad_alloc&) {
    // It is counted, and the rest needs memory.
  }
}

std::string SlowCalls::record(const SlowCall& call) {
  const std::lock_guard lock(mutex_);
  std::deque<SlowCall>& latest = call.ran > limit_ ? ran_long_ : waited_long_;
  latest.push_front(call);
  if (latest.size() > kept_of_each_kind) latest.pop_back();
  if (hook_) return {};
  if (!may_log()) {
    ++unlogged_;
    return {};
  }
  std::string line = describe(call);
  unlogged_ = 0;
  return line;
}

bool SlowCalls::may_log() {
  if (const Time now = Clock::now(); now >= period_ends_) {
    period_ends_ = now + log_period;
    lines_left_ = lines_per_period;
  }
  if (lines_left_ == 0) return false;
  --lines_left_;
  return true;
}

std::string SlowCalls::describe(const SlowCall& call) const {
  std::string line =
      fmt::format("{} was slow: it waited {:.3f} ms for the thread {}, and ran for {:.3f} ms",
                  call.queue_id == 0 ? "a post, timer, watch or hook"
                                     : "a callback of " + queue_label(call.queue_id, call.queue),
                  milliseconds(call.waited), quote(call.thread), milliseconds(call.ran));
  if (unlogged_ != 0) line += fmt::format(" (slow calls not logged before it: {})", unlogged_);
  return line;
}

void SlowCalls::read(Stats& into) const {
  {
    const std::lock_guard lock(mutex_);
    into.slow_limit = limit_;
    into.slow_calls = count_;
    into.latest_slow_calls.assign(ran_long_.begin(), ran_long_.end());
    std::ranges::copy(waited_long_, std::back_inserter(into.latest_slow_calls));
  }
  std::ranges::sort(into.latest_slow_calls, std::greater(), &SlowCall::ended);
}

}  // namespace cqrt::detail
