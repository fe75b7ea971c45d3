// The guarantee "lean", and sleeping when idle: counts what the runtime's threads really do.

#include <dirent.h>
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace {

thread_local bool metered = false;
std::atomic<std::uint64_t> allocations = 0;
std::atomic<std::uint64_t> locks = 0;

}  // namespace

// These stand in front of the C library's.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);

extern "C" void* malloc(std::size_t size) noexcept {
  if (metered) ++allocations;
  return __libc_malloc(size);
}

extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  if (metered) ++allocations;
  return __libc_memalign(alignment, size);
}

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  using Lock = int (*)(pthread_mutex_t*);
  static std::atomic<Lock> real = nullptr;
  if (real == nullptr) real = reinterpret_cast<Lock>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  if (metered) ++locks;
  return real.load()(mutex);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

/// Counts every system call of one thread, which the kernel holds until this has seen it.
/// It must outlive that thread.
class SyscallCounter {
 public:
  SyscallCounter() : supervisor_([this] { supervise(); }) {}
  SyscallCounter(const SyscallCounter&) = delete;
  SyscallCounter& operator=(const SyscallCounter&) = delete;
  ~SyscallCounter() {
    stopping_ = true;
    supervisor_.join();
    close(listener_);
  }

  bool count_this_thread() {
    sock_filter notify = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    const sock_fprog program{1, &notify};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener_ = static_cast<int>(
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
    return listener_ >= 0;
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }

 private:
  void supervise() {
    while (!stopping_) {
      pollfd ready{listener_, POLLIN, 0};
      seccomp_notif call{};
      if (poll(&ready, 1, 10) <= 0 || (ready.revents & POLLIN) == 0) continue;
      if (ioctl(ready.fd, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
      ++count_;
      seccomp_notif_resp answer{call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ioctl(ready.fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
  }

  std::atomic<int> listener_ = -1;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::uint64_t> count_ = 0;
  std::thread supervisor_;
};

struct Costs {
  std::uint64_t allocations, locks, syscalls, batches, log_lines;
};

constexpr std::uint64_t measured_completions = 200'000;

/// What the core and its worker spend on a queue whose handler keeps 128 writes in flight.
Costs costs_of_traffic(RigOptions options, const std::function<void(Batch)>& extra = {}) {
  SyscallCounter core_calls;
  SyscallCounter worker_calls;
  options.soft = testing::SoftOptions{};
  Rig rig(options);
  std::optional<Link> link;
  std::uint64_t completions = 0;
  std::uint64_t batches = 0;
  std::array<std::optional<Costs>, 2> marks;
  std::atomic<bool> done = false;

  const Queue queue = rig.queue({.on_completions = [&](Batch batch) {
    if (done) return;
    if (extra) extra(batch);
    completions += batch.size();
    ++batches;
    // The first stretch warms up.
    if (auto& mark = marks.at(marks[0] ? 1 : 0); completions >= measured_completions) {
      mark = {allocations, locks, core_calls.count() + worker_calls.count(), batches, 0};
      completions = 0;
      done = marks[1].has_value();
    }
    for (std::size_t count = 0; count < batch.size() && !done; ++count) link->write(0);
  }});
  link.emplace(queue.cq());

  const Core& core = rig.runtime->cores()[0];
  const auto meter = [](SyscallCounter& counter) {
    EXPECT_TRUE(counter.count_this_thread()) << "this needs seccomp's user notification";
    metered = true;
  };
  const std::size_t log_lines = rig.log.size();
  core.post([&] { meter(core_calls); });
  queue.post([&] {
    if (options.workers != 0) meter(worker_calls);
    for (unsigned count = 0; count < 128; ++count) link->write(0);
  });
  const auto host_turns = [&] {
    while (core.host_driven() && !done) core.poll();
  };
  std::thread(host_turns).join();
  EXPECT_TRUE(eventually([&] { return done.load(); }));
  link.reset();
  const std::size_t new_lines = rig.log.size() - log_lines;
  rig.runtime.reset();
  const auto& [first, last] = marks;
  return {last.value().allocations - first->allocations, last->locks - first->locks,
          last->syscalls - first->syscalls, last->batches - first->batches, new_lines};
}

TEST(Lean, TheMetersSeeWhatAHandlerSpends) {
  std::mutex mutex;
  std::unique_ptr<int> latest;
  const Costs costs = costs_of_traffic({}, [&](Batch) {
    const std::lock_guard lock(mutex);
    latest = std::make_unique<int>(getppid());
  });
  EXPECT_EQ(costs.allocations, costs.batches);
  EXPECT_EQ(costs.locks, costs.batches);
  EXPECT_EQ(costs.syscalls, costs.batches);
}

void expect_free(const Costs& costs) {
  EXPECT_EQ(costs.allocations, 0U);
  EXPECT_EQ(costs.locks, 0U);
  EXPECT_EQ(costs.syscalls, 0U);
  EXPECT_EQ(costs.log_lines, 0U);
}

TEST(Lean, ACoreSpendsNoAllocationLockSystemCallOrLogLine) {
  for (const WaitMode wait : {WaitMode::adaptive, WaitMode::event, WaitMode::busy}) {
    expect_free(costs_of_traffic({.wait = wait}));
  }
}

TEST(Lean, NorDoesAHostThatSpinsOnPoll) {
  expect_free(costs_of_traffic({.cores = 0, .runtime = {.host_cores = 1}}));
}

TEST(Lean, NorDoLeases) {
  Lease latest;
  expect_free(costs_of_traffic({}, [&](Batch batch) { latest = batch.keep(); }));
}

TEST(Lean, APoolSpendsOnlyItsWorkersLockAndThatPerBatch) {
  // Busy, since a thread that sleeps between batches rightly makes system calls.
  const Costs costs = costs_of_traffic({.workers = 1, .wait = WaitMode::busy});
  EXPECT_EQ(costs.allocations, 0U);
  EXPECT_EQ(costs.syscalls, 0U);
  EXPECT_EQ(costs.log_lines, 0U);
  EXPECT_LE(costs.locks, 2 * costs.batches);
}

/// For each of cqrt's threads, how often it has been switched out; nothing if one is running.
std::optional<std::map<std::string, std::string>> switches_of_sleeping_threads() {
  std::map<std::string, std::string> result;
  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(opendir("/proc/self/task"), closedir);
  while (const dirent* const task = readdir(tasks.get())) {  // NOLINT(concurrency-mt-unsafe)
    const std::string id = static_cast<const char*>(task->d_name);
    std::string name;
    std::ifstream("/proc/self/task/" + id + "/comm") >> name;
    if (!name.starts_with("cqrt-")) continue;
    result[id] = switches_while_asleep(id);
    if (result[id].empty()) return std::nullopt;
  }
  return result;
}

TEST(Idle, EveryThreadSleepsAfterTrafficAndTheNextCompletionStillArrives) {
  constexpr auto stall_limit = 8ms;
  const Rig rig({.workers = 2,
                 .soft = testing::SoftOptions{},
                 .device = {.on_event = [](const DeviceEvent&) {}},
                 .adjust = [=](Config& config) { config.stall_limit = stall_limit; }});
  Sequence sequence;
  const Queue queue = rig.queue({.on_completions = sequence.handler()});
  for (unsigned id = 0; id < 2000; ++id) {
    rig.inject(queue, id);
    ASSERT_TRUE(sequence.reaches(id + 1));
  }

  // Not one of them is woken during many periods of the watchdog.
  EXPECT_TRUE(eventually([&] {
    const auto before = switches_of_sleeping_threads();
    std::this_thread::sleep_for(10 * stall_limit);
    return before && before->size() == 7 && before == switches_of_sleeping_threads();
  }));
  rig.inject(queue, 2000);
  EXPECT_TRUE(sequence.reaches(2001));
}

TEST(Idle, KeepingThePinsWakesNoThreadEvenWithoutAStallLimit) {
  const Rig rig({.adjust = [](Config& config) { config.stall_limit = {}; }});
  EXPECT_TRUE(eventually([&] {
    const auto before = switches_of_sleeping_threads();
    std::this_thread::sleep_for(1200ms);  // Longer than the time between two looks at the pins.
    return before && !before->empty() && before == switches_of_sleeping_threads();
  }));
}

}  // namespace
}  // namespace cqrt::test
