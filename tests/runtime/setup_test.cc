// Creating runtimes and queues: placement, refusals, and the guarantee "good guest".

#include <fcntl.h>
#include <gtest/gtest.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <thread>

#include "runtime/base/spin_window.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftOptions;

RigOptions two_groups() {
  return {.cores = 0, .adjust = [](Config& config) {
            config.cores = {{.group = "fast", .count = 2}, {.group = "bulk", .workers = 1}};
          }};
}

TEST(Placing, AQueueGoesToTheLeastLoadedCoreThatSuitsIt) {
  const Rig rig(two_groups());
  std::vector<Queue> queues;
  const auto place = [&](QueueOptions options) {
    return queues.emplace_back(rig.queue(std::move(options))).core();
  };
  EXPECT_EQ(place({.group = "fast"}), 0U);
  EXPECT_EQ(place({.group = "fast"}), 1U);
  EXPECT_EQ(place({.group = "fast"}), 0U);
  EXPECT_EQ(place({}), 2U);
  EXPECT_EQ(place({.may_block = true}), 2U);
  EXPECT_EQ(place({.with = queues[0]}), 0U);
  EXPECT_EQ(place({.core = 1}), 1U);
  queues[3] = {};
  EXPECT_EQ(place({}), 2U);
}

TEST(Placing, WhatCannotBeDoneIsRefusedWithTheCauseAndTheCure) {
  const Rig rig(two_groups());
  const Rig other;
  const Queue pooled = rig.queue({.group = "bulk"});
  const Queue foreign = other.queue({});
  const std::vector<std::pair<QueueOptions, std::string>> cases = {
      {{.name = "deep", .depth = 1U << 30U}, "queue 'deep': depth 1073741824 is outside"},
      {{.depth = 0}, "use 1 to "},
      {{.budget = 0}, "budget of 0"},
      {{.group = "fsat"}, "the groups are 'bulk' 'fast'"},
      {{.core = 3}, "from 0 to 2"},
      {{.group = "fast", .core = 0}, "set only one"},
      {{.may_block = true, .group = "fast"}, "add `workers:`"},
      {{.dispatch = Dispatch::core, .may_block = true}, "use Dispatch::pool"},
      {{.dispatch = Dispatch::core, .with = pooled}, "the same `dispatch`"},
      {{.dispatch = Dispatch::parallel, .with = pooled}, "never overlap"},
      {{.with = foreign}, "another Runtime"},
  };
  for (const auto& one : cases) {
    const Error error = error_from([&] { std::ignore = rig.queue(one.first); });
    EXPECT_EQ(error.code(), std::errc::invalid_argument) << one.second;
    EXPECT_TRUE(mentions(error, one.second)) << error.what();
  }
  for (const Device& device : {Device(), other.device}) {
    EXPECT_TRUE(mentions(error_from([&] { std::ignore = rig.runtime->create_queue(device, {}); }),
                         "empty or belongs to another Runtime"));
  }
  EXPECT_TRUE(mentions(error_from([&] { std::ignore = rig.runtime->open("mlx9_9"); }), "mlx9_9"));
  EXPECT_TRUE(mentions(error_from([&] { std::ignore = rig.runtime->attach(nullptr); }), "null"));
  EXPECT_TRUE(mentions(error_from([&] {
                         std::ignore = rig.runtime->attach(rig.device.context(),
                                                           {.on_event = [](const DeviceEvent&) {}});
                       }),
                       "already attached"));
}

TEST(Placing, AServerMayAttachTheSameContextForEachConnection) {
  const testing::SoftDevice soft;
  Runtime runtime;
  const auto connect = [&] {
    return runtime.create_queue(runtime.attach(soft.context(), {.read_events = true}), {});
  };
  const std::array queues = {connect(), connect()};
  EXPECT_EQ(soft.counts().open_channels, 1U);
}

TEST(Placing, AttachingAgainMayRaceTheCloseOfTheLastQueue) {
  const testing::SoftDevice soft;
  Runtime runtime;
  std::vector<Queue> queues;
  for (unsigned round = 0; round < 200; ++round) {
    const Device device = runtime.attach(soft.context(), {.read_events = true});
    ASSERT_NE(fcntl(soft.context()->async_fd, F_GETFL) & O_NONBLOCK, 0);
    const Queue& queue = queues.emplace_back(runtime.create_queue(device, {}));
    queue.close();
    while (queue.cq() != nullptr) std::this_thread::yield();
  }
}

TEST(Placing, TheDevicesGreatestDepthIsAllowed) {
  const Rig rig({.soft = SoftOptions{.max_depth = 100}});
  EXPECT_EQ(rig.queue({.depth = 100}).cq()->cqe, 100);
  EXPECT_TRUE(mentions(error_from([&] { std::ignore = rig.queue({.depth = 101}); }), "1 to 100"));
}

TEST(Placing, CreateQueueWorksInAHandlerAndNeverWaitsForACore) {
  const Rig rig({.soft = SoftOptions{}});
  Sequence from_handler;
  Sequence from_outside;
  Queue inner;
  Latch core;
  const Queue outer = rig.queue({.on_completions = [&](Batch) {
    inner = rig.queue({.on_completions = from_handler.handler()});
    rig.inject(inner, 0);
    core.wait();
  }});
  rig.inject(outer, 0);
  ASSERT_TRUE(core.holds());
  const Queue meanwhile = rig.queue({.on_completions = from_outside.handler()});
  rig.inject(meanwhile, 0);
  core.open();

  EXPECT_TRUE(from_handler.reaches(1));
  EXPECT_TRUE(from_outside.reaches(1));
}

TEST(Moderation, IsSetOnEachCqOrWarnsOnceWhereTheDeviceHasNone) {
  const auto moderate = [](Config& config) { config.moderation = {.count = 16, .period = 8us}; };
  Rig able({.soft = SoftOptions{.moderation = true}, .adjust = moderate});
  const Queue queue = able.queue({});
  EXPECT_EQ(able.soft->settings(queue.cq()).moderation_count, 16U);
  EXPECT_EQ(able.soft->settings(queue.cq()).moderation_period_us, 8U);
  able.runtime.reset();  // Flushes the log.
  EXPECT_FALSE(able.logged("moderation"));

  Rig rig({.adjust = moderate});
  const std::array queues = {rig.queue({}), rig.queue({})};
  rig.runtime.reset();
  const auto warnings = std::ranges::count_if(rig.log.all(), [](const std::string& line) {
    return line.find("ibv_modify_cq") != std::string::npos;
  });
  const bool has_none = rig.soft || rig.device.name().starts_with("rxe");
  EXPECT_TRUE(has_none ? warnings == 1 : warnings <= 1) << warnings;
}

bool is_blocked(int signal) {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  return sigismember(&mask, signal) == 1;
}

std::set<int> inheritable_fds() {
  std::set<int> fds;
  for (int fd = 0; fd < 1024; ++fd) {
    if (fcntl(fd, F_GETFD) == 0) fds.insert(fd);
  }
  return fds;
}

TEST(GoodGuest, LeavesTheHostsThreadSignalsAndFdsAloneAndSharesTheProcess) {
  cpu_set_t before;
  cpu_set_t after;
  sched_getaffinity(0, sizeof(before), &before);
  const std::set<int> fds = inheritable_fds();
  Journal<std::string> names;
  const auto inspect = [&] {
    EXPECT_TRUE(is_blocked(SIGTERM) && is_blocked(SIGINT) && is_blocked(SIGPIPE));
    EXPECT_FALSE(is_blocked(SIGSEGV));
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    names.add(name.data());
  };

  auto first = std::make_unique<Rig>(RigOptions{.workers = 1, .runtime = {.host_cores = 1}});
  const Rig second({.workers = 1});
  Sequence sequence;
  const Queue of_first = first->queue({});
  const Queue of_second = second.queue({.on_completions = sequence.handler()});
  second.runtime->cores()[0].post(inspect);
  of_second.post(inspect);

  ASSERT_TRUE(names.reaches(2));
  EXPECT_EQ(names.all(), (std::vector<std::string>{"cqrt-core0", "cqrt-pool0.0"}));
  EXPECT_EQ(inheritable_fds(), fds);
  EXPECT_FALSE(is_blocked(SIGTERM));
  sched_getaffinity(0, sizeof(after), &after);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
  first.reset();
  Link link(of_second.cq());
  ASSERT_EQ(link.write(0), 0);
  EXPECT_TRUE(sequence.reaches(1));
}

TEST(SpinWindow, OpensForShortGapsCoversThemAndClosesForLongOnes) {
  detail::SpinWindow window(WaitMode::adaptive, 200us);
  const auto after = [&](std::chrono::nanoseconds gap, unsigned times) {
    while (times-- != 0) window.observe(gap);
    return window.length();
  };
  EXPECT_EQ(after(10us, 3), 0us);
  EXPECT_EQ(after(10us, 1), 40us);
  EXPECT_EQ(after(5ms, 1), 40us);
  EXPECT_EQ(after(150us, 1), 200us);
  EXPECT_EQ(after(1us, 100), 20us);
  EXPECT_EQ(after(5ms, 5), 0us);
}

TEST(SpinWindow, IsFixedInTheOtherModes) {
  detail::SpinWindow event(WaitMode::event, 200us);
  detail::SpinWindow busy(WaitMode::busy, 200us);
  for (unsigned count = 0; count < 10; ++count) {
    event.observe(1us);
    busy.observe(1s);
  }
  EXPECT_EQ(event.length(), 0us);
  EXPECT_EQ(busy.length(), std::chrono::nanoseconds::max());
}

}  // namespace
}  // namespace cqrt::test
