// Seeded runs of the soak's load, and proof that its reference notices what it is there to notice.

#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "cli/soak/checked_queue.h"
#include "cli/soak/connection.h"
#include "cli/soak/device_audit.h"
#include "cli/soak/error_ledger.h"
#include "cli/soak/ledger.h"
#include "cli/soak/overlap_detector.h"
#include "cli/soak/process.h"
#include "cli/soak/pulse.h"
#include "cli/soak/soak.h"
#include "cli/soak/territory.h"
#include "runtime/soft/profiles.h"

namespace cqrt::soak {
namespace {

std::string environment(const char* name, const char* otherwise) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  return value != nullptr ? value : otherwise;
}

/// Plays `episodes` on each of three drivers, in each wait mode.
Report expect_guarantees(Options options, unsigned episodes) {
  const std::uint64_t seed = std::stoull(environment("CQRT_TEST_SEED", "1"));
  // Before the run, so that a crash or a sanitizer's report has it too.
  std::cout << "Repeat with --test_env=CQRT_TEST_SEED=" << seed << std::endl;
  options.seed += seed;
  options.duration = std::chrono::hours(1);
  options.most_episodes = episodes;
  options.drivers = 3;
  options.long_hangs = false;
  Report report = run(options);
  for (const std::string& message : report.messages) {
    ADD_FAILURE() << "CQRT_TEST_SEED=" << seed << ", " << message;
  }
  if (report[Count::hangs] != 0) {
    std::cout.flush();
    std::_Exit(EXIT_FAILURE);
  }
  EXPECT_TRUE(report.passed());
  EXPECT_EQ(report[Count::episodes], 3 * 3 * episodes);
  for (const Count count :
       {Count::completions, Count::queues_closed, Count::released, Count::endpoints_closed}) {
    EXPECT_GT(report[count], 0U) << count_names.at(static_cast<std::size_t>(count));
  }
  return report;
}

TEST(PropertyTest, OverlappingFaultsKeepEveryGuaranteeOnTheSoftwareDevice) {
  const Report report = expect_guarantees({}, 24);
  EXPECT_GT(report[Count::retired], 0U);
  EXPECT_GT(report[Count::episodes_with_two_faults], 0U);
  EXPECT_GT(report[Count::episodes_with_three_faults], 0U);
  for (std::size_t fault = 0; fault < fault_names.size(); ++fault) {
    EXPECT_GT(report.episodes_by_fault.at(fault), 0U) << fault_names.at(fault);
  }
}

TEST(PropertyTest, OverlappingFaultsKeepEveryGuaranteeUnderEachProfile) {
  if (environment("CQRT_TEST_GUEST", "") == "1") GTEST_SKIP() << "The host runs these faster.";
  std::uint64_t seed = 100;
  for (const std::string_view profile : soft::profile_names()) {
    SCOPED_TRACE(profile);
    const Report report = expect_guarantees({.like = std::string(profile), .seed = ++seed}, 4);
    EXPECT_GT(report[Count::episodes_with_two_faults] + report[Count::episodes_with_three_faults],
              0U);
  }
}

TEST(PropertyTest, RandomStepsKeepEveryGuaranteeOnTheChosenDevice) {
  expect_guarantees({.device = environment("CQRT_TEST_DEVICE", "soft"), .seed = 3}, 4);
}

TEST(PropertyTest, SettingsThatKeepChangingBreakNoGuarantee) {
  const Report report = expect_guarantees(
      {.device = environment("CQRT_TEST_DEVICE", "soft"), .seed = 4, .reconfigures = true},
      environment("CQRT_TEST_GUEST", "") == "1" ? 2 : 12);
  EXPECT_GE(report[Count::reconfigurations], 3U);
}

/// The names of the report's counts of lending that are zero.
std::set<std::string> lending_not_met(const Report& report) {
  std::set<std::string> names;
  for (const Count count :
       {Count::loans, Count::moves, Count::callbacks_away, Count::parallel_calls}) {
    if (report[count] == 0) names.emplace(count_names.at(static_cast<std::size_t>(count)));
  }
  for (std::size_t recall = 0; recall < recall_names.size(); ++recall) {
    for (std::size_t absence = 0; absence < absence_names.size(); ++absence) {
      if (report.recalls.at(recall).at(absence) == 0) names.insert(recall_field(recall, absence));
    }
  }
  return names;
}

// Whether one episode gets a loan or a move is up to the scheduler, so this plays until all have.
TEST(PropertyTest, EveryKindOfRecallMeetsAQueueThatIsLentAndOneThatIsAway) {
  if (environment("CQRT_TEST_GUEST", "") == "1") GTEST_SKIP() << "The host runs these faster.";
  if (allowed_cpus().size() < 2) GTEST_SKIP() << "On one CPU the first core has no pool.";
  std::set<std::string> awaited = lending_not_met({});
  for (std::uint64_t seed = 1000; !awaited.empty() && !HasFailure(); ++seed) {
    std::cout << "Still awaited: " << ::testing::PrintToString(awaited) << '\n';
    const std::set<std::string> not_met = lending_not_met(expect_guarantees({.seed = seed}, 16));
    std::erase_if(awaited, [&](const std::string& name) { return !not_met.contains(name); });
  }
}

TEST(PropertyTest, ServersDoEveryKindOfWork) {
  if (environment("CQRT_TEST_GUEST", "") == "1") GTEST_SKIP() << "The host runs these faster.";
  if (allowed_cpus().size() < 2) GTEST_SKIP() << "On one CPU the first core has no pool.";
  const auto place = [](Count count) { return count_names.begin() + static_cast<int>(count); };
  std::set<std::string_view> awaited(place(Count::server_episodes), place(Count::lost));
  for (std::uint64_t seed = 2000; !awaited.empty() && !HasFailure(); ++seed) {
    std::cout << "Still awaited: " << ::testing::PrintToString(awaited) << '\n';
    const Report report = expect_guarantees({.seed = seed}, 16);
    for (std::size_t count = 0; count < count_names.size(); ++count) {
      if (report.counts.at(count) != 0) awaited.erase(count_names.at(count));
    }
  }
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
  Adapter adapter(runtime, "soft", {}, tally);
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

TEST(ReferenceTest, LetsOnlyMovableQueuesWithMovablePartnersRunForACoreOfTheirGroup) {
  Runtime runtime(Config{.cores = {{.group = "a", .count = 2}, {.group = "b"}}}, {.host_cores = 1});
  Territory territory(runtime.cores(), /*home=*/0);
  const auto may_run_for = [&](std::optional<unsigned> core, bool movable) {
    return territory.trespass(core, movable) == nullptr;
  };
  EXPECT_TRUE(may_run_for(0, false));
  EXPECT_FALSE(may_run_for(1, false));
  EXPECT_TRUE(may_run_for(1, true));
  EXPECT_FALSE(may_run_for(2, true));
  EXPECT_FALSE(may_run_for(3, true));
  EXPECT_FALSE(may_run_for(std::nullopt, true));
  territory.pin();
  EXPECT_TRUE(may_run_for(0, true));
  EXPECT_FALSE(may_run_for(1, true));
  territory.unpin();
  EXPECT_TRUE(may_run_for(1, true));
}

TEST(ReferenceTest, WantsEachLastingFaultReportedOnceWhateverCameBefore) {
  Tally tally;
  Runtime runtime;
  Adapter adapter(runtime, "soft", {}, tally);
  Stage stage(runtime, adapter, tally, "test");
  ErrorLedger errors(stage);
  EXPECT_FALSE(ErrorLedger(stage).hear(EIO));
  EXPECT_FALSE(errors.hear(EOVERFLOW));
  EXPECT_FALSE(errors.hear(ENODEV));

  errors.may_overrun = errors.overran = stage.killed = true;
  EXPECT_TRUE(errors.hear(EIO));
  EXPECT_STREQ(errors.owed(), "EOVERFLOW");
  EXPECT_TRUE(errors.hear(EOVERFLOW));
  EXPECT_STREQ(errors.owed(), "ENODEV");
  EXPECT_TRUE(errors.hear(ENODEV));
  EXPECT_EQ(errors.owed(), nullptr);
  for (const int repeat : {EOVERFLOW, ENODEV, EIO}) EXPECT_FALSE(errors.hear(repeat));
}

TEST(ReferenceTest, CountsAHarmfulCallAndACqThatIsLeftOpen) {
  const testing::SoftDevice device(testing::SoftOptions::like("siw"));
  ibv_cq* const cq = testing::create_cq(device.context(), 1, nullptr, nullptr, 0);
  for (int refusal = 0; refusal < 2; ++refusal) {
    device.fail_call(1, EBUSY, "ibv_destroy_cq");
    ASSERT_EQ(testing::destroy_cq(cq), EBUSY);
  }
  Tally tally;
  DeviceAudit audit(tally);
  audit.add(device, "test");
  audit.finish();
  EXPECT_EQ(tally.report()[Count::harmful_calls], 1U);
  EXPECT_EQ(tally.report()[Count::other_violations], 1U);
  EXPECT_EQ(testing::destroy_cq(cq), 0);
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
