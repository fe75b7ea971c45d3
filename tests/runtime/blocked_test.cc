// A log sink or an on_event that blocks holds up nothing but itself.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftDevice;
using testing::SoftOptions;

constexpr ibv_async_event port_down{.element = {.port_num = 1}, .event_type = IBV_EVENT_PORT_ERR};

/// Has a core log one line for each of `count` queues, and returns whether it then still delivers.
bool delivers_after_logging(Runtime& runtime, unsigned count) {
  const Device dying = runtime.open("soft");
  const Device healthy = runtime.open("soft");
  std::vector<Queue> queues;
  while (queues.size() < count) {
    queues.push_back(runtime.create_queue(dying, {.depth = 1, .dispatch = Dispatch::core}));
  }
  Sequence sequence;
  const Queue queue = runtime.create_queue(healthy, {.on_completions = sequence.handler()});
  // A queue that is not armed yet would log a failed call as well.
  SoftDevice(healthy.context()).complete(queue.cq(), {});
  const auto all_armed = [&] { return runtime.stats().cores[0].hot_queues == 0; };
  if (!sequence.reaches(1) || !eventually(all_armed)) return false;
  SoftDevice(dying.context()).kill();
  for (const Queue& dead : queues) {
    ibv_wc entry{};
    if (!eventually([&] { return dead.wait({&entry, 1}, 1ms).error.value() == ENODEV; })) break;
  }
  ibv_wc second{};
  second.wr_id = 1;
  SoftDevice(healthy.context()).complete(queue.cq(), second);
  return sequence.reaches(2);
}

TEST(BlockedLog, StopsNoCoreAndEveryLineIsWrittenOrCounted) {
  constexpr unsigned queues = 1500;
  Latch sink;
  Journal<std::string> lines;
  std::optional<Runtime> runtime;
  const auto on_log = [&](LogLevel, std::string_view line) {
    sink.wait();
    lines.add(std::string(line));
  };
  runtime.emplace(Config::parse("{log_level: error, stall_limit: 10ms}"),
                  RuntimeOptions{.on_log = on_log});

  EXPECT_TRUE(delivers_after_logging(*runtime, queues));
  EXPECT_TRUE(eventually([&] { return runtime->stats().log_stuck > 10ms; }));
  const std::uint64_t dropped = runtime->stats().dropped_log_lines;
  sink.open();
  runtime.reset();

  const std::vector<std::string> written = lines.all();
  const auto deaths = std::ranges::count_if(written, [](const std::string& line) {
    return line.find("has failed or been removed") != std::string::npos;
  });
  EXPECT_GT(dropped, 0U);
  EXPECT_EQ(deaths + dropped, queues + 1);  // The device has a line of its own.
  EXPECT_TRUE(written.back().starts_with(std::to_string(dropped) + " log lines were dropped"));
}

TEST(BlockedLog, IsNamedOnceItGoesOn) {
  Latch sink;
  Journal<std::string> lines;
  Runtime runtime(Config::parse("{log_level: debug, stall_limit: 10ms}"),
                  {.on_log = [&](LogLevel, std::string_view line) {
                    sink.wait();
                    lines.add(std::string(line));
                  }});
  EXPECT_TRUE(eventually([&] { return runtime.stats().log_stuck > 0ms; }));
  sink.open();
  EXPECT_TRUE(eventually([&] {
    return std::ranges::any_of(lines.all(), [](const std::string& line) {
      return line.starts_with("on_log or standard error has held the log thread");
    });
  }));
  EXPECT_TRUE(eventually([&] { return runtime.stats().log_stuck == 0ms; }));
}

[[noreturn]] void log_to_a_full_pipe_and_end() {
  std::array<int, 2> unread{};
  if (pipe(unread.data()) != 0 || fcntl(unread[1], F_SETPIPE_SZ, 4096) < 0) _exit(2);
  dup2(unread[1], STDERR_FILENO);
  bool delivered = false;
  {
    Runtime runtime;
    delivered = delivers_after_logging(runtime, 200);
  }
  _exit(delivered ? 0 : 1);
}

TEST(BlockedLogDeathTest, AStandardErrorThatNobodyReadsStopsNoCoreAndNoShutdown) {
  EXPECT_EXIT(log_to_a_full_pipe_and_end(), ::testing::ExitedWithCode(0), "");
}

TEST(StuckOnEvent, IsNamedAndHoldsUpNeitherTheWatchdogNorAnotherDevice) {
  Latch stuck;
  const Rig rig({.soft = SoftOptions{},
                 .device = {.on_event = [&](const DeviceEvent&) { stuck.wait(); }},
                 .adjust = [](Config& config) { config.stall_limit = 10ms; }});
  Journal<DeviceEvent> later;
  const Device other = rig.runtime->open("soft", {.on_event = later.recorder()});
  rig.soft->raise(port_down);
  ASSERT_TRUE(stuck.holds());

  EXPECT_TRUE(eventually([&] { return rig.logged("on_event of device 'soft' has held"); }));
  EXPECT_TRUE(eventually([&] { return rig.runtime->stats().on_event_stuck > 0ms; }));
  {
    // This retirement needs an event, which on_event cannot be told of yet.
    const Queue queue = rig.runtime->create_queue(other, {.on_completions = [](Batch) {}});
    const Link link({.send_cq = queue.cq(), .srq = true});
    Journal<std::error_code> outcomes;
    queue.retire(link.qp(), outcomes.recorder(), std::chrono::hours(1));
    EXPECT_TRUE(outcomes.reaches(1) && !outcomes.at(0));
  }
  {
    const Device dropped = rig.runtime->open("soft", {.on_event = later.recorder()});
    Journal<Error> errors;
    const Queue queue = rig.runtime->create_queue(dropped, {.on_error = errors.recorder()});
    SoftDevice(dropped.context()).kill();
    EXPECT_TRUE(errors.reaches(1));
  }
  Latch function;
  rig.runtime->cores()[0].post([&] { function.wait(); });
  EXPECT_TRUE(eventually([&] { return rig.logged("a post, timer, watch or hook"); }));
  function.open();

  EXPECT_EQ(later.size(), 0U) << "calls of on_event never overlap";
  stuck.open();
  ASSERT_TRUE(later.reaches(1));
  EXPECT_EQ(later.at(0).type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_TRUE(eventually([&] { return rig.runtime->stats().on_event_stuck == 0ms; }));
}

TEST(StuckHooks, OnStartAndOnExitAreNamedToo) {
  std::atomic<unsigned> reports = 0;
  const auto wait_until_named = [&](const Core&) {
    const unsigned before = reports;
    EXPECT_TRUE(eventually([&] { return reports > before; }));
  };
  const auto on_log = [&](LogLevel, std::string_view line) {
    reports += line.starts_with("a post, timer, watch or hook has held") ? 1 : 0;
  };
  const Runtime runtime(Config::parse("{stall_limit: 10ms, cores: [{count: 1}]}"),
                        {.host_cores = 1,
                         .on_start = wait_until_named,
                         .on_exit = wait_until_named,
                         .on_log = on_log});
  runtime.cores()[1].poll();
}

}  // namespace
}  // namespace cqrt::test
