#include "runtime/base/log.h"

// NOLINTBEGIN(readability-identifier-naming): spdlog's own switches, as Debian builds it.
#define SPDLOG_COMPILED_LIB
#define SPDLOG_FMT_EXTERNAL 1
// NOLINTEND(readability-identifier-naming)
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink-inl.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <mutex>
#include <utility>

#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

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

/// spdlog's own stderr sink shares a mutex with every other logger in the process. This one's is
/// recursive, because the callback may make a call that logs.
class Log::Sink final : public spdlog::sinks::base_sink<std::recursive_mutex> {
 public:
  explicit Sink(Callback callback) : callback_(std::move(callback)) {}

  void drop_callback() {
    const std::lock_guard lock(mutex_);
    callback_ = nullptr;
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (callback_) {
      return callback_(from_spdlog(message.level),
                       {message.payload.data(), message.payload.size()});
    }
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
  }
  void flush_() override {}

  Callback callback_;
};

Log::Log(LogLevel level, Callback callback)
    : sink_(std::make_shared<Sink>(std::move(callback))),
      logger_(std::make_shared<spdlog::logger>("cqrt", sink_)) {
  logger_->set_level(to_spdlog(level));
  logger_->set_pattern("%Y-%m-%d %H:%M:%S.%e cqrt %l: %v");
}

void Log::write(LogLevel level, std::string_view text) const noexcept {
  try {
    logger_->log(to_spdlog(level), spdlog::string_view_t(text.data(), text.size()));
  } catch (...) {
    // The host's callback threw, and there is nowhere left to say so.
  }
}

void Log::drop_callback() { sink_->drop_callback(); }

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
