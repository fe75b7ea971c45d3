#include "sim/fabric/service.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "sim/fabric/guarded.h"

namespace cqrt::sim {
namespace {

constexpr Service::Key timer_key = UINT64_MAX;
constexpr std::chrono::milliseconds accept_pause{10};

cpu_set_t cpus_now() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

/// From before the program could pin itself: a thread that spins must not starve this one.
const cpu_set_t cpus_at_start = cpus_now();

}  // namespace

Service::Service(const std::string& name, Serve serve)
    : serve_(std::move(serve)),
      epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create") {
  watch(timer_.get(), timer_key);
  thread_ = detail::start_thread(
      name, {}, [] { sched_setaffinity(0, sizeof cpus_at_start, &cpus_at_start); },
      [this] { run(); });
}

void Service::watch(int fd, Key key) {
  epoll_event wanted{.events = EPOLLIN | EPOLLET, .data = {.u64 = key}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &wanted) != 0) {
    throw detail::make_error(errno, "epoll_ctl");
  }
}

void Service::unwatch(const Socket& socket) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.fd(), nullptr);
}

void Service::accept_all(const Socket& listener, Key key, const std::function<void(Socket)>& take) {
  const int error = guarded([&] {
    while (std::optional<Socket> caller = listener.accept()) take(std::move(*caller));
    return 0;
  });
  if (error == 0) return;
  set_alarm(Clock::now() + accept_pause, key);
  if (std::exchange(has_warned_, true)) return;
  // No call of the program's can fail in its place.
  static_cast<void>(std::fprintf(stderr, "cqrt sim: peers have to wait: %s; raise `ulimit -n`\n",
                                 detail::errno_code(error).message().c_str()));
}

void Service::set_alarm(Time time, Key key) {
  const auto added = alarms_.emplace(time, key);
  if (added == alarms_.begin()) set_timer(time);
}

std::vector<Service::Key> Service::take_alarms() {
  std::vector<Key> due;
  if (alarms_.empty()) return due;
  const auto end = alarms_.upper_bound(Clock::now());
  for (auto alarm = alarms_.begin(); alarm != end; alarm = alarms_.erase(alarm)) {
    due.push_back(alarm->second);
  }
  if (!due.empty() && !alarms_.empty()) set_timer(alarms_.begin()->first);
  return due;
}

void Service::set_timer(Time time) {
  const itimerspec once{.it_interval = {}, .it_value = detail::to_timespec(time)};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &once, nullptr);
}

void Service::stop() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  set_timer(Clock::now());  // A `serve` that undoes this is followed by a look at the flag.
  thread_.join();
}

void Service::run() {
  std::array<epoll_event, 64> events{};
  std::vector<Key> keys;
  for (bool ticks = false; !stopping_;) {
    const int count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()),
                                 ticks ? static_cast<int>(tick.count()) : -1);
    if (count < 0 && errno != EINTR) return;  // The program has closed every fd.
    keys.clear();
    for (int index = 0; index < count; ++index) {
      if (const Key key = events[index].data.u64; key != timer_key) keys.push_back(key);
    }
    ticks = serve_(keys);
  }
}

}  // namespace cqrt::sim
