// Seeded runs of the soak's load, and proof that its reference notices what it is there to notice.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cli/soak/checked_queue.h"
#include "cli/soak/connection.h"
#include "cli/soak/ledger.h"
#include "cli/soak/overlap_detector.h"
#include "cli/soak/pulse.h"
#include "cli/soak/soak.h"

namespace cqrt::soak {
namespace {

std::string environment(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  return value != nullptr ? value : otherwise;
}

void expect_guarantees(const std::string& device, unsigned seed_offset, unsigned episodes) {
  const std::uint64_t seed = std::stoull(environment("CQRT_TEST_SEED", "1"));
  // Before the run, so that a crash or a sanitizer's report has it too.
  std::cout << "Repeat with --test_env=CQRT_TEST_SEED=" << seed << std::endl;
  const Report report = run({.device = device,
                             .seed = seed + seed_offset,
                             .duration = std::chrono::hours(1),
                             .most_episodes = episodes,
                             .drivers = 3});
  for (const std::string& message : report.messages) {
    ADD_FAILURE() << "CQRT_TEST_SEED=" << seed << ", " << message;
  }
  if (report[Count::hangs] != 0) {
    std::cout.flush();
    std::_Exit(EXIT_FAILURE);
  }
  EXPECT_TRUE(report.passed());
  EXPECT_EQ(report[Count::episodes], 3 * 3 * episodes);
  for (const Count count : {Count::completions, Count::queues_closed, Count::retired}) {
    EXPECT_GT(report[count], 0U);
  }
}

TEST(PropertyTest, RandomStepsAndFaultsKeepEveryGuaranteeOnTheSoftwareDevice) {
  for (unsigned offset = 0; offset < 3; ++offset) expect_guarantees("soft", offset, 8);
}

TEST(PropertyTest, RandomStepsKeepEveryGuaranteeOnTheChosenDevice) {
  expect_guarantees(environment("CQRT_TEST_DEVICE", "soft"), 3, 4);
}

using Entries = std::vector<ibv_wc>;

/// Sends 64 writes, and lets `tamper` at their completions on the way to the reference: once before
/// the QP is retired, and once after.
Report judge(const std::function<Entries(Entries, bool retired)>& tamper) {
  constexpr unsigned requests = 64;
  constexpr std::uint64_t ordered_handler = 1;  // Seeds, which the expectations below vouch for.
  constexpr std::uint64_t signalled_writes = 5;
  Tally tally;
  Runtime runtime;
  Adapter adapter(runtime, "soft", {});
  const auto stage = std::make_shared<Stage>(runtime, adapter, tally, "test");

  Entries polled;
  std::atomic<std::size_t> count = 0;
  CheckedQueue queue(stage, 0, 2 * requests, nullptr, Dice(ordered_handler),
                     [&](CheckedQueue&, std::span<const ibv_wc> entries, std::uint64_t) {
                       polled.insert(polled.end(), entries.begin(), entries.end());
                       count += entries.size();
                     });
  Connection connection(stage, {}, queue, queue, requests, Dice(signalled_writes));
  EXPECT_TRUE(queue.ordered());
  connection.send(requests);
  EXPECT_EQ(connection.awaited(), requests);
  while (count < connection.awaited()) std::this_thread::yield();

  connection.take(queue, tamper(polled, false), stage->clock);
  connection.retire(/*through_send_queue=*/true, [] {});
  queue.close();
  while (!stage->settled()) std::this_thread::yield();
  if (const Entries late = tamper(polled, true); !late.empty()) {
    connection.take(queue, late, stage->clock);
  }
  queue.finish();
  connection.finish();
  return tally.report();
}

Report judge_edit(const std::function<void(Entries&)>& edit) {
  return judge([&](Entries entries, bool retired) {
    edit(entries);
    return retired ? Entries() : entries;
  });
}

void expect_only(const Report& report, Count count, std::uint64_t amount) {
  EXPECT_FALSE(report.passed());
  EXPECT_EQ(report[count], amount);
  EXPECT_EQ(report.messages.size(), 1U);
}

TEST(ReferenceTest, PassesEntriesThatNobodyTouched) {
  EXPECT_TRUE(judge_edit([](Entries&) {}).passed());
}

TEST(ReferenceTest, CountsEntriesLostInTheMiddleAndAtTheEnd) {
  const Report report = judge_edit([](Entries& entries) {
    entries.erase(entries.begin() + 7);
    entries.pop_back();
  });
  expect_only(report, Count::lost, 2);
}

TEST(ReferenceTest, CountsADuplicatedEntry) {
  expect_only(judge_edit([](Entries& entries) { entries.push_back(entries[3]); }),
              Count::duplicated, 1);
}

TEST(ReferenceTest, CountsAReorderedEntry) {
  expect_only(judge_edit([](Entries& entries) { std::swap(entries[3], entries[4]); }),
              Count::reordered, 1);
}

TEST(ReferenceTest, CountsEntriesHandledAfterRetireSaidSafe) {
  const auto hold_back = [](const Entries& entries, bool retired) {
    return retired ? entries : Entries();
  };
  expect_only(judge(hold_back), Count::unsafe_releases, 1);
}

TEST(ReferenceTest, LetsUnsignalledRequestsCompleteOnlyByFailing) {
  Ledger ledger(/*signal_interval=*/2, /*ordered=*/false);
  ledger.post(6);
  EXPECT_EQ(ledger.complete(0, /*success=*/true), Count::other_violations);
  EXPECT_EQ(ledger.complete(6, /*success=*/false), Count::other_violations);
  EXPECT_EQ(ledger.complete(2, /*success=*/false), std::nullopt);
  EXPECT_EQ(ledger.complete(1, /*success=*/true), std::nullopt);
  EXPECT_EQ(ledger.missing(6), 2U);
}

TEST(ReferenceTest, LetsOnlyParallelBatchesOfOneQueueOverlap) {
  OverlapDetector detector;
  const auto may_join = [&](unsigned queue, bool alone) {
    const bool allowed = detector.enter(queue, alone);
    detector.leave(queue, alone);
    return allowed;
  };
  ASSERT_TRUE(detector.enter(0, /*alone=*/false));
  EXPECT_TRUE(may_join(0, false));
  EXPECT_FALSE(may_join(0, true));
  EXPECT_FALSE(may_join(1, false));
  detector.leave(0, false);
  ASSERT_TRUE(detector.enter(0, /*alone=*/true));
  EXPECT_FALSE(may_join(0, false));
  EXPECT_FALSE(may_join(1, true));
}

TEST(ReferenceTest, NamesWhereAThreadHasHung) {
  Pulse pulse;
  pulse.move_to("episode 3");
  pulse.beat("closing");
  EXPECT_EQ(pulse.hung(std::chrono::hours(1)), std::nullopt);
  EXPECT_EQ(pulse.hung({}), "episode 3: stuck closing");
  pulse.beat(nullptr);
  EXPECT_EQ(pulse.hung({}), std::nullopt);
}

}  // namespace
}  // namespace cqrt::soak
