// A thread does not spin on a CPU that another needs.

#include "runtime/base/spin_guard.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using detail::Clock;

/// A thread that always wants one CPU.
class Rival {
 public:
  explicit Rival(unsigned cpu)
      : thread_([cpu](const std::stop_token& stop) {
          pin_to(cpu);
          while (!stop.stop_requested()) std::this_thread::yield();
        }) {}

  static void pin_to(unsigned cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    EXPECT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  }

 private:
  std::jthread thread_;
};

/// Spins beside a rival, and returns whether the guard came to find the CPU crowded.
bool finds_rival(detail::SpinGuard& guard, detail::Duration patience) {
  bool crowded = false;
  std::thread([&] {
    const auto cpu = static_cast<unsigned>(sched_getcpu());
    Rival::pin_to(cpu);
    const Rival rival(cpu);
    const detail::Time start = Clock::now();
    for (detail::Time now = start; !crowded && now - start < patience; now = Clock::now()) {
      guard.spin(now, start);
      crowded = guard.crowded(now);
    }
  }).join();
  return crowded;
}

TEST(SpinGuard, FindsARivalAndTriesAgainLater) {
  detail::SpinGuard guard(true);
  EXPECT_FALSE(guard.crowded(Clock::now()));
  EXPECT_TRUE(finds_rival(guard, 60s));
  EXPECT_FALSE(guard.crowded(Clock::now() + 1s));
}

TEST(SpinGuard, OneThatIsOffFindsNone) {
  detail::SpinGuard guard(false);
  EXPECT_FALSE(finds_rival(guard, 20ms));
}

TEST(SpinGuard, ACoreSleepsBetweenShortGapsWhenAHostThreadNeedsItsCpu) {
  RigOptions options{.soft = testing::SoftOptions{}};
  options.adjust = [](Config& config) { config.max_spin = 1s; };
  const Rig rig(options);
  const Queue queue = rig.queue({});
  std::thread([&] {
    Rival::pin_to(rig.runtime->cores()[0].cpu().value());
    // Every gap is short, so a core that was left to its window would never arm the queue again.
    for (unsigned trips = 0; queue.stats().events < 500 && trips < 10'000; ++trips) {
      ibv_wc entry{};
      rig.inject(queue, trips);
      ASSERT_EQ(queue.wait({&entry, 1}, 60s).count, 1U);
    }
  }).join();
  EXPECT_GE(queue.stats().events, 500U);
}

}  // namespace
}  // namespace cqrt::test
