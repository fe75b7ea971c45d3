// Whole runs on the software device. They are brief, and assert nothing about speed.

#include <cqrt/testing.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "benchmarks/bench.h"
#include "benchmarks/measure/threads.h"
#include "benchmarks/selection.h"
#include "benchmarks/workload/echo.h"

namespace cqrt::bench {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;

struct Outcome {
  int status = 0;
  std::string out;
  std::string messages;

  [[nodiscard]] Json json() const { return Json::parse(out); }
};

Options brief(const std::string& scenario, std::vector<std::string> cases = {},
              std::vector<std::string> subjects = {}) {
  return {.scenarios = {scenario},
          .cases = std::move(cases),
          .subjects = std::move(subjects),
          .device = "soft",
          .seconds = 0.02,
          .repeats = 1,
          .json = true,
          .patience = 60s};
}

Outcome run_with(const Options& options, const Testbed* testbed = nullptr, bool progress = false) {
  std::ostringstream out;
  std::ostringstream messages;
  const Console console{out, messages, progress};
  const int status = testbed ? run(options, *testbed, console) : run(options, console);
  return {status, out.str(), messages.str()};
}

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

std::string temporary(const std::string& name) { return ::testing::TempDir() + "/" + name; }

std::string file_with(const std::string& name, const std::string& text) {
  std::ofstream(temporary(name)) << text;
  return temporary(name);
}

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

class EveryScenario : public ::testing::TestWithParam<std::size_t> {};

TEST_P(EveryScenario, RunsEachSubjectAndLosesNothing) {
  const Scenario& scenario = all_scenarios()[GetParam()];
  Options options = brief(scenario.name, scenario.cases);
  if (scenario.parameter.kind == Parameter::Kind::queues) {
    options.cases = {scenario.parameter.key + "=16", scenario.parameter.key + "=40"};
  }
  const Outcome outcome = run_with(options);
  ASSERT_EQ(outcome.status, 0) << outcome.messages;

  const Json json = outcome.json();
  EXPECT_EQ(json["results"].size() + json["skipped"].size(),
            options.cases.size() * scenario.subjects.size());
  if (Testbed("soft", {}, {}).max_cores() > 1) {
    EXPECT_TRUE(json["skipped"].empty()) << json["skipped"].dump();
  }
  for (const Json& result : json["results"]) {
    SCOPED_TRACE(result.dump());
    EXPECT_EQ(result.at("lost").get<int>(), 0);
    EXPECT_TRUE(result.at(scenario.headline).is_number());
    // On a loaded machine the generator may get no CPU in time, and then the result says so.
    EXPECT_TRUE(result.at("completions") > 0 || !result.at("notes").empty());
  }
}

INSTANTIATE_TEST_SUITE_P(Bench, EveryScenario,
                         ::testing::Range<std::size_t>(0, all_scenarios().size()),
                         [](const auto& info) { return all_scenarios()[info.param].name; });

TEST(BenchTest, JsonHasThePromisedFieldsWithNullWhereOneDoesNotApply) {
  Options options = brief("rate", {"depth=128"}, {"cqrt", "raw"});
  options.repeats = 2;
  const Outcome outcome = run_with(options);
  const Json json = outcome.json();
  EXPECT_TRUE(json.at("device") == "soft");
  EXPECT_TRUE(has(outcome.messages, "not a network's"));

  const Json& raw = json.at("results").at(1);
  SCOPED_TRACE(outcome.out);
  EXPECT_TRUE(raw.at("scenario") == "rate" && raw.at("case") == "depth=128");
  EXPECT_TRUE(raw.at("subject") == "raw");
  for (const char* name : {"mpps", "cpu_percent"}) EXPECT_TRUE(raw.at(name).is_number());
  for (const char* name : {"completions", "lost"}) EXPECT_TRUE(raw.at(name).is_number_integer());
  for (const char* name : {"p50_us", "p99_us", "p999_us", "events", "ack_calls"}) {
    EXPECT_TRUE(raw.at(name).is_null());
  }
  const Json& range = raw.at("spread").at("mpps");
  EXPECT_TRUE(range.at("min") <= raw.at("mpps") && raw.at("mpps") <= range.at("max"));
  EXPECT_TRUE(json.at("results").at(0).at("events").is_number_integer());
  EXPECT_TRUE(json.at("targets").at(0).at("held").is_boolean());
}

TEST(BenchTest, BothSubjectsOfEntriesReadInPlaceAndKeepTheRulesOfAnOpenPoll) {
  const Testbed testbed("soft", {}, {});
  const Outcome outcome = run_with(brief("entries", {"depth=1", "depth=100"}), &testbed);
  ASSERT_EQ(outcome.status, 0) << outcome.messages;
  const Json results = outcome.json().at("results");
  ASSERT_EQ(results.size(), 4);
  for (const Json& result : results) EXPECT_EQ(result.at("in_place").get<int>(), 1);
  EXPECT_EQ(testing::SoftDevice(testbed.context()).counts().harmful_calls, 0);
}

TEST(BenchTest, AcksAreBatchedAsTheCaseSays) {
  const Json results = run_with(brief("acks")).json().at("results");
  EXPECT_EQ(results[0].at("ack_calls").get<int>(), results[0].at("events").get<int>());
  // Each of the eight queues flushes what is left when it closes.
  EXPECT_LE(results[1].at("ack_calls").get<int>(), results[1].at("events").get<int>() / 64 + 8);
  // The scenario shows nothing unless messages come with events.
  EXPECT_GE(results[1].at("events").get<int>(), results[1].at("completions").get<int>() / 2 - 32);
}

TEST(BenchTest, BaselinesAckInBatchesOfTheConfiguredSize) {
  Options options = brief("queues", {"total=16"}, {"manpage"});
  options.config_file = file_with("acks.yaml", "cores: [{ack_batch: 1}]");
  const Json result = run_with(options).json().at("results").at(0);
  EXPECT_EQ(result.at("ack_calls").get<int>(), result.at("events").get<int>());
}

TEST(BenchTest, OnlyTheCaseEachRepostsRequestsOneByOne) {
  static int (*true_post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  static std::atomic<int> lists = 0;
  const Testbed testbed("soft", {}, {});
  true_post = std::exchange(testbed.context()->ops.post_send,
                            [](ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
                              if (list->next != nullptr) ++lists;
                              return true_post(qp, list, refused);
                            });
  for (const std::string name : {"each", "work=0"}) {
    lists = 0;
    const Json result = run_with(brief("pool", {name}, {"raw"}), &testbed).json()["results"].at(0);
    // The first list starts the stream, and on a loaded machine nothing may follow it.
    const bool reposted = result.at("completions") > 128;
    EXPECT_EQ(lists > 1, reposted && name != "each") << name;
  }
}

TEST(BenchTest, OpsReportsThePostsAndEntriesThatTheDeviceSaw) {
  static int (*true_post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  static std::atomic<int> calls = 0;
  static std::atomic<int> signalled = 0;
  const Testbed testbed("soft", {}, {});
  true_post = std::exchange(
      testbed.context()->ops.post_send, [](ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
        if (list->num_sge == 0) return true_post(qp, list, refused);  // The marker of a close.
        ++calls;
        for (const ibv_send_wr* request = list; request != nullptr; request = request->next) {
          if ((request->send_flags & IBV_SEND_SIGNALED) != 0) ++signalled;
        }
        return true_post(qp, list, refused);
      });
  for (const std::string subject : {"cqrt-ops", "cqrt-coro", "raw-each", "raw"}) {
    calls = signalled = 0;
    const Outcome outcome = run_with(brief("ops", {"depth=128"}, {subject}), &testbed);
    SCOPED_TRACE(outcome.out);
    const Json result = outcome.json().at("results").at(0);
    const auto requests = result.at("completions").get<double>();
    EXPECT_NEAR(result.at("posts_per_request").get<double>() * requests, calls, 0.5);
    EXPECT_NEAR(result.at("entries_per_request").get<double>() * requests, signalled, 0.5);
  }
}

TEST(BenchTest, AnAllocationForEachPostIsCountedForEverySubject) {
  static int (*true_post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  const Testbed testbed("soft", {}, {});
  true_post = std::exchange(testbed.context()->ops.post_send,
                            [](ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
                              ::operator delete(::operator new(1));
                              return true_post(qp, list, refused);
                            });
  for (const std::string subject : {"cqrt-ops", "raw"}) {
    Options options = brief("ops", {"depth=1"}, {subject});
    int allocations = 0;
    // On a loaded machine the subject may get no CPU during a short measurement.
    for (int milliseconds = 20; allocations == 0 && milliseconds < 10'000; milliseconds *= 2) {
      options.seconds = milliseconds / 1000.0;
      const Json result = run_with(options, &testbed).json().at("results").at(0);
      if (!result.contains("allocations")) GTEST_SKIP() << "a sanitizer has the allocator";
      allocations = result.at("allocations").get<int>();
    }
    EXPECT_GT(allocations, 0) << subject;
  }
}

TEST(BenchTest, EndpointsLeavesTheDeviceAndTheBuffersOutOfCqrtsOwnBytes) {
  const Outcome outcome = run_with(brief("endpoints", {"endpoints=2001"}));
  ASSERT_EQ(outcome.status, 0) << outcome.messages;
  const Json results = outcome.json().at("results");
  for (const Json& result : results) {
    SCOPED_TRACE(result.dump());
    // A send and an arrival for each, except the one that has no partner.
    EXPECT_EQ(result.at("completions").get<int>(), 4000);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    const auto own = result.at("bytes_per_endpoint").get<double>();
    EXPECT_GT(own, 0);
    EXPECT_LT(own, result.at("total_mib").get<double>() * 1024 * 1024 / 2001 / 2);
#endif
  }
}

TEST(BenchTest, QueuesThatCannotMoveNeverReachTheRateOfTwoCores) {
  const Json results = run_with(brief("skew", {"one-core"}, {"cqrt"})).json().at("results");
  if (results.empty()) GTEST_SKIP() << "needs a second CPU";
  EXPECT_TRUE(results[0].at("reached_ms").is_null());
  EXPECT_TRUE(has(results[0].at("notes").dump(), "did not reach"));
  EXPECT_TRUE(results[0].at("moves").is_number_integer());
  EXPECT_EQ(results[0].at("moves").get<int>(), 0);
}

TEST(BenchTest, OnTwoCpusTheGeneratorJoinsTheCoreOnlyWhereTheQueueStaysHot) {
  const Testbed testbed("soft", {}, {});
  if (testbed.max_cores() < 2 || testbed.has_cpu_for_both_worker_and_generator()) {
    GTEST_SKIP() << "needs exactly two CPUs";
  }
  const Options options = brief("latency", {"gap=100us", "gap=5ms"}, {"cqrt-pool", "raw"});
  const Json results = run_with(options, &testbed).json().at("results");
  EXPECT_TRUE(has(results.at(0).at("notes").dump(), "with the core"));
  EXPECT_FALSE(has(results.at(1).at("notes").dump(), "shares CPU"));
  EXPECT_TRUE(has(results.at(2).at("notes").dump(), "with the worker"));
}

TEST(BenchTest, ACoreSharesAWorkersCpuButWorkersDoNotShareOne) {
  const ScopedPin one_cpu(sched_getcpu());
  Options options = brief("forkjoin");
  options.scenarios.emplace_back("crowded");
  const Outcome outcome = run_with(options);
  ASSERT_EQ(outcome.status, 0) << outcome.messages;
  const Json json = outcome.json();
  EXPECT_EQ(json.at("results").size(), 1 + 4);
  EXPECT_TRUE(has(json["results"][0].at("notes").dump(), "The core shares a CPU"));
  ASSERT_EQ(json.at("skipped").size(), 1);
  EXPECT_TRUE(has(json["skipped"][0].at("reason"), "each of 2 workers"));
}

TEST(BenchTest, ReadStatsReadsTheSocketOfCqrtsSubjectsOnly) {
  for (const char* const scenario : {"rate", "idle"}) {
    Options options = brief(scenario, {}, {"cqrt", "raw"});
    options.read_stats = true;
    const Outcome outcome = run_with(options);
    ASSERT_EQ(outcome.status, 0) << outcome.messages;
    const Json results = outcome.json().at("results");
    EXPECT_GE(results.at(0).at("snapshots").get<int>(), 1);
    EXPECT_FALSE(results.at(1).contains("snapshots"));
  }
}

TEST(BenchTest, RepeatsTakeTurnsAndProgressStaysOutOfTheResults) {
  Options options = brief("rate", {"depth=1"}, {"cqrt", "raw"});
  options.repeats = 2;
  options.json = false;
  const Outcome outcome = run_with(options, nullptr, /*progress=*/true);
  for (const char* step :
       {"1/4 rate depth=1 cqrt", "2/4 rate depth=1 raw", "4/4 rate depth=1 cqrt"}) {
    EXPECT_TRUE(has(outcome.messages, step)) << step;
  }
  EXPECT_EQ(outcome.out.find_first_of("\x1b\r"), std::string::npos);
  EXPECT_TRUE(has(outcome.out, "not a network's"));
  EXPECT_EQ(run_with(options).messages, "");
}

TEST(BenchTest, WhatNeedsMoreCpusThanAreAllowedIsSkippedWithTheReason) {
  const ScopedPin one_cpu(sched_getcpu());
  Options options = brief("cores");
  options.scenarios.emplace_back("fair");
  const Outcome outcome = run_with(options);
  EXPECT_EQ(outcome.status, 0);
  const Json json = outcome.json();
  EXPECT_EQ(json.at("results").size(), 2);
  ASSERT_EQ(json.at("skipped").size(), 2 + 6);
  EXPECT_TRUE(has(json["skipped"][0].at("reason"), "needs 2 cores"));
  EXPECT_TRUE(has(json["skipped"][2].at("reason"), "load generator"));
}

TEST(BenchTest, CheckFailsExactlyWhenATargetIsMissedOrNoneApplies) {
  Options options = brief("rate", {"depth=128"});
  options.check = true;
  const Outcome single = run_with(options);
  EXPECT_EQ(single.status, 0);
  EXPECT_TRUE(has(single.messages, "1 of 1 targets unclear"));

  options.repeats = 5;
  const Outcome outcome = run_with(options);
  EXPECT_EQ(outcome.status, outcome.json().at("targets").at(0).at("result") == "missed" ? 1 : 0);

  options.subjects = {"raw"};
  const Outcome without_target = run_with(options);
  EXPECT_EQ(without_target.status, 1);
  EXPECT_TRUE(has(without_target.messages, "nothing to check"));
}

TEST(BenchTest, WritesAPageAndEachPlotAsAFile) {
  Options options = brief("rate", {"depth=1"});
  options.report_file = temporary("report.html");
  options.plots_folder = temporary("plots");
  ASSERT_EQ(run_with(options).status, 0);
  const std::string plot = contents_of(temporary("plots/rate.svg"));
  EXPECT_TRUE(plot.starts_with("<svg xmlns=") && has(plot, "manpage"));
  EXPECT_TRUE(has(contents_of(options.report_file), plot));
}

TEST(BenchTest, AReportThatCannotBeWrittenAtTheEndStillLeavesTheResults) {
  Options options = brief("rate", {"depth=1"}, {"raw"});
  options.report_file = "/dev/full";
  const Outcome outcome = run_with(options);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(has(outcome.messages, "cannot write '/dev/full'"));
  EXPECT_EQ(outcome.json().at("results").size(), 1);
}

TEST(BenchTest, BadUsageGivesOneMessageThatNamesItAndMeasuresNothing) {
  const std::string kept = file_with("kept.html", "an earlier report");
  const std::vector<std::pair<Options, std::string>> mistakes = {
      {{.scenarios = {"rat\x1b"}, .report_file = kept}, "unknown scenario 'rat\\x1"},
      {{.subjects = {"fast"}}, "unknown subject 'fast'"},
      {{.scenarios = {"acks"}, .subjects = {"raw"}}, "cqrt-event"},
      {{.scenarios = {"rate"}, .cases = {"gap=5ms"}}, "depth=128"},
      {{.device = "mlx5_99"}, "mlx5_99"},
      {{.config_file = temporary("absent.yaml")}, "absent.yaml"},
      {{.config_file = file_with("broken.yaml", "wait: soon")}, "soon"},
      {{.config_file = file_with("cpu.yaml", "cores: [{cpus: 4000}]")}, "4000"},
      {{.config_file = file_with("vector.yaml", "{device: soft, cores: [{vector: 900}]}")}, "900"},
      {{.seconds = 0}, "--seconds"},
      {{.seconds = std::nan("")}, "--seconds"},
      {{.repeats = 0}, "--repeats"},
      {{.report_file = temporary("absent/report.html")}, "absent/report.html"},
      {{.report_file = kept, .plots_folder = kept}, "kept.html"},
  };
  for (const auto& [options, named] : mistakes) {
    const Outcome outcome = run_with(options);
    SCOPED_TRACE(outcome.messages);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(outcome.out, "");
    EXPECT_TRUE(has(outcome.messages, named));
    EXPECT_EQ(outcome.messages.rfind("cqrt: "), 0);
  }
  EXPECT_EQ(contents_of(kept), "an earlier report");
}

TEST(BenchTest, AnOperationOrACoroutineWhoseWriteFailsIsReported) {
  static int (*true_post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  const Testbed testbed("soft", {}, {});
  true_post = std::exchange(testbed.context()->ops.post_send,
                            [](ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
                              list->wr.rdma.rkey ^= 0x5a5a5a;
                              return true_post(qp, list, refused);
                            });
  const Outcome outcome = run_with(brief("ops", {"depth=8"}, {"cqrt-ops", "cqrt-coro"}), &testbed);
  EXPECT_EQ(outcome.status, 1);
  const Json results = outcome.json().at("results");
  ASSERT_EQ(results.size(), 2);
  for (const Json& result : results) {
    SCOPED_TRACE(result.dump());
    EXPECT_GE(result.at("failed").get<int>(), 8);
    EXPECT_EQ(result.at("lost").get<int>() + result.at("duplicated").get<int>(), 0);
  }
}

TEST(BenchTest, ACompletionThatOnlyTheCloseDeliversCountsAsLost) {
  const Testbed testbed("soft", {}, {});
  // With no event, a queue that has gone cold stays so.
  testbed.context()->ops.req_notify_cq = [](ibv_cq*, int) { return 0; };
  Options options = brief("acks", {"batch=1"});
  options.patience = 100ms;
  Outcome outcome;
  // On a loaded machine a short run may end before any queue has gone cold.
  for (int milliseconds = 20; outcome.status == 0 && milliseconds < 10'000; milliseconds *= 2) {
    options.seconds = milliseconds / 1000.0;
    outcome = run_with(options, &testbed);
  }
  EXPECT_EQ(outcome.status, 1);
  EXPECT_GE(outcome.json().at("results").at(0).at("lost").get<int>(), 1);
}

/// A device that spoils the second request, under a scenario and a subject.
class FaultyDevice : public ::testing::TestWithParam<std::tuple<const char*, const char*>> {
 protected:
  enum class Fault { no_completion, repeated_number, bad_key };

  /// Empty if the machine has too few CPUs for it.
  static Json result_with(Fault chosen, const char* expected) {
    const Testbed testbed("soft", {}, {});
    true_post = std::exchange(testbed.context()->ops.post_send, post);
    fault = chosen;

    const auto [scenario, subject] = GetParam();
    const std::map<std::string, std::string> cases = {{"rate", "depth=128"},
                                                      {"entries", "depth=128"},
                                                      {"pool", "work=0"},
                                                      {"queues", "total=16"},
                                                      {"latency", "gap=100us"}};
    Options options = brief(scenario, {cases.at(scenario)}, {subject});
    // A loaded machine may need longer to get as far as the fault.
    for (options.patience = 50ms; options.patience < 30s; options.patience *= 2) {
      requests = 0;
      const Outcome outcome = run_with(options, &testbed);
      const Json results = outcome.json().at("results");
      if (results.empty()) return {};
      if (requests < 2 || results[0].at(expected) == 0) continue;
      // What comes after the patience has run out is lost too. A miscount outlasts any patience.
      if (chosen != Fault::bad_key && results[0].at("lost") > 1 && options.patience < 3s) continue;
      EXPECT_EQ(outcome.status, 1);
      EXPECT_TRUE(has(outcome.messages, std::string(subject) + ": "));
      return results[0];
    }
    throw std::runtime_error(std::string("nothing was reported as ") + expected);
  }

 private:
  static int post(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
    for (; list != nullptr; list = list->next) {
      ibv_send_wr request = *list;
      request.next = nullptr;
      if (++requests == 2) {
        if (fault == Fault::no_completion) request.send_flags = 0;
        if (fault == Fault::repeated_number) request.wr_id = 0;
        if (fault == Fault::bad_key) request.wr.rdma.rkey ^= 0x5a5a5a;
      }
      if (const int error = true_post(qp, &request, refused); error != 0) {
        *refused = list;
        return error;
      }
    }
    return 0;
  }

  static inline int (*true_post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  static inline Fault fault{};
  static inline std::atomic<std::uint64_t> requests = 0;
};

TEST_P(FaultyDevice, ADroppedCompletionIsReportedAsLost) {
  const Json result = result_with(Fault::no_completion, "lost");
  if (result.empty()) GTEST_SKIP() << "needs a second CPU";
  EXPECT_EQ(result.at("lost").get<int>(), 1);
  EXPECT_EQ(result.at("duplicated").get<int>() + result.at("failed").get<int>(), 0);
}

TEST_P(FaultyDevice, ARepeatedCompletionDoesNotMakeUpForTheOneThatItReplaced) {
  const Json result = result_with(Fault::repeated_number, "duplicated");
  if (result.empty()) GTEST_SKIP() << "needs a second CPU";
  EXPECT_EQ(result.at("duplicated").get<int>(), 1);
  EXPECT_EQ(result.at("lost").get<int>(), 1);
}

TEST_P(FaultyDevice, AFailedCompletionIsReportedWithItsStatus) {
  const Json result = result_with(Fault::bad_key, "failed");
  if (result.empty()) GTEST_SKIP() << "needs a second CPU";
  EXPECT_TRUE(has(result.at("error"), "a completion failed: ")) << result.dump();
}

INSTANTIATE_TEST_SUITE_P(Bench, FaultyDevice,
                         ::testing::Values(std::tuple("rate", "cqrt"), std::tuple("rate", "raw"),
                                           std::tuple("entries", "cqrt-entries"),
                                           std::tuple("entries", "raw-entries"),
                                           std::tuple("pool", "task-per-completion"),
                                           std::tuple("queues", "thread-per-cq"),
                                           std::tuple("latency", "manpage")));

/// A device that spoils the first reply of an echo server.
class FaultyEcho : public ::testing::TestWithParam<const char*> {
 protected:
  enum class Fault { another_clients_number, repeated_number };

  /// Empty if the machine has too few CPUs for it.
  static Json result_with(Fault chosen) {
    const Testbed testbed("soft", {}, {});
    true_post = std::exchange(testbed.context()->ops.post_send, post);
    fault = chosen;
    clients_thread = std::this_thread::get_id();
    Options options = brief("rpc", {"clients=2"}, {GetParam()});
    // A loaded machine may need longer to get as far as the fault.
    for (options.patience = 100ms; options.patience < 30s; options.patience *= 2) {
      spoiled = false;
      const Outcome outcome = run_with(options, &testbed);
      const Json results = outcome.json().at("results");
      if (results.empty()) return {};
      if (!spoiled || (results[0].at("failed") == 0 && results[0].at("duplicated") == 0)) continue;
      EXPECT_EQ(outcome.status, 1);
      return results[0];
    }
    throw std::runtime_error("the fault was not reported");
  }

 private:
  static int post(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
    if (std::this_thread::get_id() != clients_thread && list->num_sge == 1 &&
        !spoiled.exchange(true)) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs gives an address as a number.
      std::uint64_t& number = reinterpret_cast<Echo*>(list->sg_list->addr)->number;
      if (fault == Fault::another_clients_number) number ^= EchoLoad::largest_window;
      if (fault == Fault::repeated_number) ++number;
    }
    return true_post(qp, list, refused);
  }

  static inline int (*true_post)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  static inline Fault fault{};
  static inline std::thread::id clients_thread;
  static inline std::atomic<bool> spoiled = false;
};

TEST_P(FaultyEcho, AReplyThatGoesToTheWrongClientIsReportedAsFailed) {
  const Json result = result_with(Fault::another_clients_number);
  if (result.empty()) GTEST_SKIP() << "needs a second CPU";
  EXPECT_TRUE(has(result.at("error"), "not the echo")) << result.dump();
  EXPECT_GE(result.at("lost").get<int>(), 1);
}

TEST_P(FaultyEcho, ARepeatedReplyDoesNotMakeUpForTheOneThatItReplaced) {
  const Json result = result_with(Fault::repeated_number);
  if (result.empty()) GTEST_SKIP() << "needs a second CPU";
  EXPECT_EQ(result.at("duplicated").get<int>(), 1);
  EXPECT_GE(result.at("lost").get<int>(), 1);
}

INSTANTIATE_TEST_SUITE_P(Bench, FaultyEcho, ::testing::Values("cqrt", "raw"));

}  // namespace
}  // namespace cqrt::bench
