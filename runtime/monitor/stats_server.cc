#include "runtime/monitor/stats_server.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "runtime/base/thread.h"
#include "runtime/monitor/unix_socket.h"
#include "runtime/monitor/wire.h"

namespace cqrt::detail {
namespace {

using namespace std::chrono_literals;

// The thread may share a CPU with a core, so it paces itself however eager its readers are.
constexpr unsigned accepts_at_once = 8;
constexpr Duration rest_after_accepts = 2ms;
constexpr Duration rest_after_failure = 100ms;
/// A snapshot is reused for this many times what it cost, so taking them uses a tenth of a CPU.
constexpr int reuse_factor = 9;

Duration cpu_time_of_this_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

StatsServer::StatsServer(const std::string& path, Services& services, Source source,
                         std::function<void()> on_thread_start, Duration patience)
    : label_(socket_label(path)),
      services_(services),
      source_(std::move(source)),
      listener_(path),
      stop_(eventfd(0, EFD_CLOEXEC), "eventfd"),
      readers_(patience),
      thread_(start_thread("cqrt-stats", {.role = Role::housekeeper, .runtime = &services},
                           std::move(on_thread_start), [this] { run(); })) {}

StatsServer::~StatsServer() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void StatsServer::run() {
  while (true) {
    try {
      if (!wait()) return;
      const Time now = Clock::now();
      readers_.serve(now);
      if (now >= answer_expires_) answer_.reset();
      if (now >= accept_from_) accept_some();
    } catch (...) {
      // Out of fds or memory. The daemon goes on, and a reader finds no answer.
      const Time now = Clock::now();
      accept_from_ = now + rest_after_failure;
      if (now < warn_from_) continue;
      warn_from_ = now + 1min;
      services_.log.write(LogLevel::warning,
                          label_ + " cannot answer: " + describe_current_exception());
    }
  }
}

bool StatsServer::wait() {
  std::vector<pollfd> waits = {{stop_.get(), POLLIN, 0}};
  Time deadline = readers_.add_waits(waits);
  if (Clock::now() < accept_from_) {
    deadline = std::min(deadline, accept_from_);
  } else {
    waits.push_back({listener_.fd(), POLLIN, 0});
  }
  poll_until(waits, deadline);
  return waits.front().revents == 0;
}

void StatsServer::accept_some() {
  for (unsigned count = 0; count < accepts_at_once; ++count) {
    // The answer comes first, so that a failure to make it leaves no fd without an owner.
    pollfd pending{listener_.fd(), POLLIN, 0};
    if (poll(&pending, 1, 0) <= 0) return;
    const Answer& answer = answer_ ? answer_ : fresh_answer();
    const int fd = accept4(listener_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    const int error = errno;
    const Time now = Clock::now();
    // A lone reader is no reason to wake again.
    if (now - std::exchange(last_accept_, now) < 2 * rest_after_accepts) {
      accept_from_ = now + rest_after_accepts;
    }
    if (fd < 0 && (error == EAGAIN || error == ECONNABORTED)) return;
    if (fd < 0) throw call_failed("a new reader", "accept", error);
    readers_.add(fd, answer, now);
  }
}

const Answer& StatsServer::fresh_answer() {
  const Duration before = cpu_time_of_this_thread();
  Stats stats = source_();
  answer_ = std::make_shared<const std::string>(encode({
      .pid = static_cast<unsigned>(getpid()),
      .program = program_invocation_short_name,
      .started = started_.time_since_epoch(),
      .uptime = Clock::now() - started_,
      .stats = std::move(stats),
  }));
  answer_expires_ = Clock::now() + (cpu_time_of_this_thread() - before) * reuse_factor;
  return answer_;
}

}  // namespace cqrt::detail
