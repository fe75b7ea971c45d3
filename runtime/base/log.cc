#include "runtime/base/log.h"

// NOLINTBEGIN(readability-identifier-naming): spdlog's own switches, as Debian builds it.
#define SPDLOG_COMPILED_LIB 1
#define SPDLOG_FMT_EXTERNAL 1
// NOLINTEND(readability-identifier-naming)
#include <spdlog/async_logger.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/base_sink-inl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/base/thread.h"

namespace cqrt::detail {
namespace {

constexpr std::size_t queued_lines = 1024;
constexpr Duration hosts_patience = std::chrono::milliseconds(200);
/// How long the end of the log waits for a standard error that takes no line.
constexpr Duration final_patience = std::chrono::seconds(2);
constexpr const char* thread_name = "cqrt-log";

/// In the order of LogLevel.
constexpr std::array spdlog_levels = {spdlog::level::trace, spdlog::level::debug,
                                      spdlog::level::info,  spdlog::level::warn,
                                      spdlog::level::err,   spdlog::level::off};

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return spdlog_levels.at(static_cast<std::size_t>(level));
}

LogLevel from_spdlog(spdlog::level::level_enum level) {
  return static_cast<LogLevel>(std::ranges::find(spdlog_levels, level) - spdlog_levels.begin());
}

}  // namespace

/// Where the lines end up. spdlog's own stderr sink shares a mutex with every other logger in the
/// process. This one's is recursive, because the callback may make a call that logs.
class Log::Output final : public spdlog::sinks::base_sink<std::recursive_mutex> {
 public:
  Output(Callback callback, WatchdogSwitch& watchdog)
      : activity(watchdog), to_host(callback != nullptr), callback_(std::move(callback)) {
    set_pattern("%Y-%m-%d %H:%M:%S.%e cqrt %l: %v");
  }

  void drop_callback() {
    const std::lock_guard lock(mutex_);
    callback_ = nullptr;
  }

  Activity activity;
  const bool to_host;

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const Activity::Scope scope(activity, Activity::no_queue);
    try {
      if (callback_) {
        return callback_(from_spdlog(message.level),
                         {message.payload.data(), message.payload.size()});
      }
      spdlog::memory_buf_t line;
      formatter_->format(message, line);
      // Not through stdio, whose lock a blocked write would keep from the host and from exit().
      std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
    } catch (...) {
      // The host's callback threw, and there is nowhere left to say so.
    }
  }
  void flush_() override {}

  Callback callback_;
};

/// The queue and its thread, which are spdlog's. This is also the thread's second sink, so it runs
/// after each line. That is where the thread sleeps, because spdlog's own sleep ends every 10 s.
class Log::Backlog final : public spdlog::sinks::base_sink<spdlog::details::null_mutex>,
                           public std::enable_shared_from_this<Backlog> {
 public:
  Backlog(LogLevel level, std::shared_ptr<Output> output)
      : output_(std::move(output)), direct_("cqrt", output_) {
    direct_.set_level(to_spdlog(level));
  }

  void start(ThreadRole role, std::function<void()> on_thread_start) {
    role_ = role;
    on_thread_start_ = std::move(on_thread_start);
    set_level(direct_.level());
  }

  /// One call at a time.
  void set_level(spdlog::level::level_enum level) {
    std::unique_lock lock(mutex_);
    if (level != spdlog::level::off && !queued_ && !stopping_) start_thread(lock);
    direct_.set_level(level);
  }

  void stop() {
    std::unique_lock lock(mutex_);
    if (abandoned_) return;
    abandoned_ = pool_ && !drain(lock);
    stopping_ = true;
    // The pool's destructor would join the blocked thread, so `queued_` keeps all this for good.
    if (abandoned_) return;
    queued_.reset();
    changed_.notify_all();
    std::shared_ptr<spdlog::details::thread_pool> pool = std::move(pool_);
    lock.unlock();
    pool.reset();  // Joins the thread.
    output_->drop_callback();
  }

  void write(spdlog::level::level_enum level, spdlog::string_view_t text) {
    if (!direct_.should_log(level)) return;
    std::unique_lock lock(mutex_);
    if (abandoned_) return;
    if (!queued_) {
      lock.unlock();
      return direct_.log(level, text);
    }
    queued_->log(level, text);
    dropped_ = pool_->overrun_counter();
    if (std::exchange(asleep_, false)) changed_.notify_all();
    if (this_thread_role().role != Role::host || behind_) return;
    behind_ = !changed_.wait_for(lock, hosts_patience, [this] { return asleep_ || stopping_; });
  }

  std::uint64_t dropped() {
    const std::lock_guard lock(mutex_);
    return dropped_;
  }
  [[nodiscard]] const Activity& activity() const { return output_->activity; }

 private:
  void sink_it_(const spdlog::details::log_msg& /*written*/) override { sleep_until_needed(); }
  void flush_() override {}

  void start_thread(std::unique_lock<std::mutex>& lock) {
    try {
      const SignalsBlocked blocked;
      if (!pool_) {
        pool_ = std::make_shared<spdlog::details::thread_pool>(queued_lines, 1, [this] {
          take_role(thread_name, role_);
          on_thread_start_();
          sleep_until_needed();
        });
      }
    } catch (const std::system_error& error) {
      throw thread_refused(thread_name, error);
    }
    changed_.wait(lock, [this] { return asleep_ || stopping_; });
    if (stopping_) return;
    queued_ = std::make_shared<spdlog::async_logger>(
        "cqrt", spdlog::sinks_init_list{output_, shared_from_this()}, pool_,
        spdlog::async_overflow_policy::overrun_oldest);
    // `write` has filtered already, and wakes the thread for a line that must then be there.
    queued_->set_level(spdlog::level::trace);
  }

  void sleep_until_needed() {
    std::unique_lock lock(mutex_);
    while (!stopping_ && pool_->queue_size() == 0 && dropped_ != reported_) {
      const std::uint64_t count = dropped_ - std::exchange(reported_, dropped_);
      const spdlog::level::level_enum level = direct_.level();
      if (level == spdlog::level::off) break;
      lock.unlock();
      direct_.log(std::max(spdlog::level::warn, level),
                  "{} log lines were dropped, because they came faster than on_log or standard "
                  "error took them",
                  count);
      lock.lock();
    }
    if (stopping_ || pool_->queue_size() != 0) return;
    asleep_ = true;
    behind_ = false;
    output_->activity.sleep();
    changed_.notify_all();
    changed_.wait(lock, [this] { return !asleep_ || stopping_; });
    if (!stopping_) output_->activity.wake();
  }

  /// False if standard error is blocked. The host's callback is waited for, like all its others.
  bool drain(std::unique_lock<std::mutex>& lock) {
    for (std::uint64_t lines = activity().calls();
         !changed_.wait_for(lock, final_patience, [this] { return asleep_; });) {
      const std::uint64_t before = std::exchange(lines, activity().calls());
      if (lines == before && !output_->to_host) return false;
    }
    return true;
  }

  const std::shared_ptr<Output> output_;
  spdlog::logger direct_;
  ThreadRole role_;
  std::function<void()> on_thread_start_;

  std::mutex mutex_;  // For the rest.
  std::condition_variable changed_;
  std::shared_ptr<spdlog::details::thread_pool> pool_;
  std::shared_ptr<spdlog::async_logger> queued_;  // It shares this object, until `stop`.
  std::uint64_t dropped_ = 0;
  std::uint64_t reported_ = 0;
  bool asleep_ = false;  // The thread has written every line.
  bool behind_ = false;  // A host has waited in vain, so no other does until the thread catches up.
  bool stopping_ = false;
  bool abandoned_ = false;
};

Log::Log(LogLevel level, Callback callback, WatchdogSwitch& watchdog)
    : backlog_(std::make_shared<Backlog>(
          level, std::make_shared<Output>(std::move(callback), watchdog))) {}

void Log::start(const void* runtime, std::function<void()> on_thread_start) {
  backlog_->start({.role = Role::housekeeper, .runtime = runtime}, std::move(on_thread_start));
}

void Log::set_level(LogLevel level) { backlog_->set_level(to_spdlog(level)); }

void Log::stop() { backlog_->stop(); }

void Log::write(LogLevel level, std::string_view text) const noexcept {
  try {
    backlog_->write(to_spdlog(level), spdlog::string_view_t(text.data(), text.size()));
  } catch (...) {
    // Memory has run out, and there is nowhere left to say so.
  }
}

std::uint64_t Log::dropped() const { return backlog_->dropped(); }

const Activity& Log::activity() const { return backlog_->activity(); }

std::string describe_current_exception() {
  try {
    throw;
  } catch (const std::exception& exception) {
    return printable(exception.what());
  } catch (...) {
    return "an object that is no std::exception";
  }
}

}  // namespace cqrt::detail
