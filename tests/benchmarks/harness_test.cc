// The parts that figures rest on, with made-up inputs: statistics, the sequence check, the choice
// of cases, the targets and the outputs.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <new>
#include <numeric>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "benchmarks/measure/allocations.h"
#include "benchmarks/measure/interval.h"
#include "benchmarks/measure/meters.h"
#include "benchmarks/measure/timeline.h"
#include "benchmarks/output/charts.h"
#include "benchmarks/output/grid.h"
#include "benchmarks/output/html.h"
#include "benchmarks/output/json.h"
#include "benchmarks/output/terminal.h"
#include "benchmarks/selection.h"
#include "benchmarks/targets.h"
#include "benchmarks/workload/checksum.h"
#include "benchmarks/workload/sequence_check.h"

namespace cqrt::bench {
namespace {

using namespace std::chrono_literals;
using Names = std::vector<std::string>;

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST(HistogramTest, GivesEveryPercentileWithinItsStatedErrorAtAnyScale) {
  std::mt19937_64 random(7);
  std::vector<std::int64_t> values;
  Histogram histogram;
  for (int count = 0; count < 10'000; ++count) {
    values.push_back(static_cast<std::int64_t>(random() >> (1 + random() % 63)));
    histogram.record(Duration(values.back()));
  }
  std::sort(values.begin(), values.end());

  for (int percent = 1; percent <= 100; ++percent) {
    const auto exact = static_cast<double>(values[percent * 100 - 1]);
    EXPECT_NEAR(static_cast<double>(histogram.percentile(percent).count()), exact, exact * 0.004);
  }
}

TEST(HistogramTest, OneSlowValueInAThousandLiesJustBeyondTheLastPercentile) {
  Histogram fast;
  Histogram slow;
  for (int count = 0; count < 999; ++count) fast.record(100ns);
  slow.record(1s);
  fast.merge(slow);
  EXPECT_EQ(fast.count(), 1000);
  EXPECT_EQ(fast.percentile(99.9), 100ns);

  fast.merge(slow);
  EXPECT_GT(fast.percentile(99.9), 990ms);
}

TEST(HistogramTest, CountsANegativeValueAsZeroAndGivesNoFiguresWhenEmpty) {
  Histogram histogram;
  Sample sample;
  sample.set_latency(histogram);
  EXPECT_TRUE(sample.figures.empty());

  histogram.record(-5ns);
  sample.set_latency(histogram);
  EXPECT_EQ(sample.figures.at(figure::p999_us), 0);
}

TEST(SummaryTest, TakesTheMiddleValueOrTheMeanOfTheMiddleTwo) {
  EXPECT_EQ(Summary::of({900, 1, 4}).median, 4);
  EXPECT_EQ(Summary::of({900, 6, 1, 4}).median, 5);
  EXPECT_EQ(Summary::of({12, 9, 10}).spread_percent(), 30);
  EXPECT_EQ(Summary::of({0, 0, 1}).spread_percent(), std::nullopt);
}

TEST(ResultTest, KeepsALossThatAMedianWouldHideAndEachNoteOnce) {
  const std::vector<Sample> samples = {
      {.figures = {{figure::mpps, 3}}, .notes = {"shared"}},
      {.figures = {{figure::mpps, 1}}, .faults = {.lost = 1}, .notes = {"shared"}},
      {.figures = {{figure::mpps, 2}}}};
  const Result result = Result::of("depth=1", "cqrt", samples);
  EXPECT_EQ(result.median(figure::mpps), 2);
  EXPECT_EQ(result.median(figure::p50_us), std::nullopt);
  EXPECT_EQ(result.faults.lost, 1);
  EXPECT_EQ(result.notes, Names{"shared"});
}

Duration cpu_time_of_this_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

void burn_cpu(Duration amount) {
  const Duration end = cpu_time_of_this_thread() + amount;
  while (cpu_time_of_this_thread() < end) {
  }
}

TEST(AllocationMeterTest, CountsEachFormOfNewOnIncludedThreadsWhileItExists) {
  const auto allocate = [] {
    const std::vector<int> plain(1);
    const AlignedVector<int> aligned(1);
    ::operator delete(::operator new(1, std::nothrow));
  };
  const auto allocate_included = [&allocate] {
    AllocationMeter::include_this_thread();
    allocate();
  };
  std::thread(allocate_included).join();
  const AllocationMeter meter;
  std::thread(allocate).join();
  std::thread(allocate_included).join();

  Sample sample;
  meter.count_into(sample);
  if (sample.figures.empty()) GTEST_SKIP() << "a sanitizer has the allocator";
  EXPECT_EQ(sample.figures.at(figure::allocations), 3);
}

TEST(CpuMeterTest, CountsOtherThreadsAndNotTheCaller) {
  std::atomic<int> step = 0;
  std::thread other([&step] {
    step.wait(0);
    burn_cpu(20ms);
    step = 2;
    step.notify_all();
    step.wait(2);
  });
  const Time before = Clock::now();
  const CpuMeter meter;
  const Time started = Clock::now();
  burn_cpu(200ms);
  step = 1;
  step.notify_all();
  step.wait(1);

  const Time ending = Clock::now();
  const double share = meter.percent() / 100;
  EXPECT_GE(share * in_seconds(Clock::now() - before), 0.02);
  EXPECT_LT(share * in_seconds(ending - started), 0.2);
  step = 3;
  step.notify_all();
  other.join();
}

/// A core that takes 5 us for each completion, from `begin` until 50 ms.
Timeline busy_from(Duration begin, std::uint64_t batch) {
  Timeline timeline(50ms);
  for (; begin < 50ms; begin += batch * 5us) timeline.record(begin, begin + batch * 5us, batch);
  return timeline;
}

TEST(TimelineTest, FindsWhenASecondCoreJoinedWhateverTheSizeOfABatch) {
  for (const std::uint64_t batch : {1, 64, 1000}) {
    Timeline timeline = busy_from(0ms, batch);
    EXPECT_EQ(timeline.time_to_reach(0.21, 2ms), std::nullopt) << batch;

    // The window must be 0.775 full of both cores' work, which is so from 11.55 ms on.
    timeline.merge(busy_from(10ms, batch));
    EXPECT_EQ(timeline.time_to_reach(0.355, 2ms), 11600us) << batch;
  }
}

TEST(TimelineTest, KeepsABatchThatTookNoTimeAndDropsWhatCameAfterItsEnd) {
  Timeline timeline(1ms);
  timeline.record(900us, 1900us, 100);
  timeline.record(1h, 2h, 1'000'000);
  EXPECT_EQ(timeline.time_to_reach(0.011, 1ms), std::nullopt);

  timeline.record(250us, 250us, 12);
  EXPECT_EQ(timeline.time_to_reach(0.011, 1ms), 300us);
}

TEST(ChecksumTest, IsTheSameInPartsAndDependsOnTheOrder) {
  std::vector<std::uint32_t> words(100'003);
  std::generate(words.begin(), words.end(), std::mt19937(7));
  const Checksum whole = checksum(words);
  EXPECT_EQ(checksum_in_parallel(words), whole);

  std::rotate(words.begin(), words.begin() + 4096, words.end());
  EXPECT_NE(checksum_in_parallel(words), whole);
}

Faults faults_after(std::uint64_t posted, const std::vector<std::uint64_t>& numbers) {
  SequenceCheck check(/*window=*/4);
  for (const std::uint64_t number : numbers) {
    ibv_wc completion{};
    completion.wr_id = number;
    check.accept(completion);
  }
  return check.faults(posted);
}

TEST(SequenceCheckTest, LetsLanesOvertakeEachOther) {
  EXPECT_FALSE(faults_after(7, {2, 6, 0, 3, 1, 4, 5}).any());
}

TEST(SequenceCheckTest, CountsWhatIsMissingInTheMiddleAndAtTheEnd) {
  EXPECT_EQ(faults_after(7, {0, 2, 3, 4, 5, 6}).lost, 1);
  EXPECT_EQ(faults_after(7, {0, 1, 2, 3, 4}).lost, 2);
}

TEST(SequenceCheckTest, DoesNotLetADuplicateOrAStrayNumberMakeUpForALoss) {
  const Faults repeated = faults_after(4, {0, 1, 1, 3});
  EXPECT_EQ(repeated.lost, 1);
  EXPECT_EQ(repeated.duplicated, 1);
  EXPECT_TRUE(faults_after(4, {0, 1, 3, 1000}).any());
  EXPECT_TRUE(faults_after(4, {0, 1, 2, 3, 4}).any());
}

Names cases_of(const Choice& choice) {
  Names names;
  for (const Case& chosen : choice.cases) names.push_back(chosen.name);
  return names;
}

Selection select_on_soft(const Options& options, std::size_t cores = 2) {
  return select(options, cores, /*real_device=*/false);
}

TEST(SelectionTest, ACaseNarrowsItsOwnScenarioAndLeavesOtherNamedOnesWhole) {
  const Selection selection = select_on_soft(
      {.scenarios = {"latency", "rate"}, .cases = {"gap=2000us", "gap=2ms", "gap=15us"}});
  ASSERT_EQ(selection.choices.size(), 2);
  EXPECT_EQ(cases_of(selection.choices[0]), (Names{"gap=2ms", "gap=15us"}));
  EXPECT_EQ(selection.choices[0].cases[0].value, 2'000'000);
  EXPECT_EQ(cases_of(selection.choices[1]), (Names{"depth=1", "depth=128"}));
}

TEST(SelectionTest, CasesAndSubjectsNarrowTheTourToTheScenariosThatHaveThem) {
  const Selection selection =
      select_on_soft({.cases = {"beside-hot", "n=1"}, .subjects = {"manpage", "sweep"}});
  ASSERT_EQ(selection.choices.size(), 1);
  EXPECT_EQ(selection.choices[0].scenario->name, "fair");
  EXPECT_EQ(selection.choices[0].subjects, Names{"manpage"});
  EXPECT_EQ(selection.warnings, Names{"no chosen scenario has the subject sweep"});
}

TEST(SelectionTest, AScenarioMayHaveAWordAmongItsNumberedCases) {
  const Choice pool = select_on_soft({.cases = {"each", "work=0us", "each"}}).choices.at(0);
  EXPECT_EQ(cases_of(pool), (Names{"each", "work=0"}));
  EXPECT_EQ(pool.cases[0].value, 0);
}

TEST(SelectionTest, CoresDoubleUpToAllThatThereAre) {
  EXPECT_EQ(cases_of(select_on_soft({.scenarios = {"cores"}}, 6).choices[0]),
            (Names{"n=1", "n=2", "n=4", "n=6"}));
  EXPECT_EQ(cases_of(select_on_soft({.scenarios = {"cores"}}, 1).choices[0]),
            (Names{"n=1", "n=2"}));
}

TEST(SelectionTest, OnlyTheTourOfARealDeviceHasFewerQueues) {
  const Options tour{.subjects = {"sweep"}};
  EXPECT_EQ(cases_of(select(tour, 2, /*real_device=*/true).choices[0]),
            (Names{"total=16", "total=64"}));
  EXPECT_EQ(cases_of(select({.scenarios = {"queues"}}, 2, /*real_device=*/true).choices[0]),
            (Names{"total=16", "total=10000"}));
}

TEST(SelectionTest, RefusesACaseOutsideItsRangeOrUnit) {
  for (const char* text :
       {"depth=0", "depth=4097", "depth=-1", "depth=", "depth=1us", "depth=1.5", "gap=5", "gap=0",
        "gap=4294967295s", "total=15", "depth", "", "=1", "each=1", "workers=0"}) {
    EXPECT_THROW(select_on_soft({.cases = {text}}), std::invalid_argument) << text;
  }
}

Result result_with(std::string case_name, std::string subject, const char* figure, double value) {
  const Sample sample{.figures = {{figure, value}}};
  return Result::of(std::move(case_name), std::move(subject), {&sample, 1});
}

Report rate_report(const std::string& case_name, double cqrt, double raw) {
  const Section section{"rate",
                        "how fast",
                        figure::mpps,
                        {result_with(case_name, "cqrt", figure::mpps, cqrt),
                         result_with(case_name, "raw", figure::mpps, raw)}};
  return {.device = "soft", .sections = {section}};
}

TEST(TargetsTest, HoldOnOneSideOfTheBoundOnly) {
  EXPECT_TRUE(judge_targets(rate_report("depth=128", 98, 100)).at(0).held());
  EXPECT_FALSE(judge_targets(rate_report("depth=128", 96, 100)).at(0).held());
  EXPECT_FALSE(judge_targets(rate_report("depth=128", 94, 0)).at(0).held());

  const Verdict slower = judge_targets(rate_report("depth=1", 20, 100)).at(0);
  EXPECT_EQ(slower.value, 40);
  EXPECT_FALSE(slower.held());
  EXPECT_TRUE(judge_targets(rate_report("depth=1", 40, 100)).at(0).held());
}

TEST(TargetsTest, CompareWithinEachRepeat) {
  const auto value_of = [](std::vector<double> cqrt, std::vector<double> raw) {
    Report report = rate_report("depth=128", 1, 1);
    report.sections[0].results[0].figures[figure::mpps] = Summary::of(std::move(cqrt));
    report.sections[0].results[1].figures[figure::mpps] = Summary::of(std::move(raw));
    return judge_targets(report).at(0).value;
  };
  // The machine's speed changes in the middle of the second repeat, against cqrt and then for it.
  EXPECT_DOUBLE_EQ(value_of({45, 45, 90}, {50, 100, 100}), 0.9);
  EXPECT_DOUBLE_EQ(value_of({45, 90, 90}, {50, 50, 100}), 0.9);
  EXPECT_DOUBLE_EQ(value_of({45, 80, 90}, {100}), 0.8);
  EXPECT_TRUE(std::isnan(value_of({45, 0, 90}, {50, 0, 100})));
}

TEST(IntervalTest, OfManyValuesLiesBetweenTheRanksOfTheSignTest) {
  for (const auto& [count, rank] : {std::pair(5, 1), {8, 1}, {9, 2}, {21, 6}, {101, 41}}) {
    std::vector<double> values(count);
    std::iota(values.rbegin(), values.rend(), 1);
    const Interval interval = interval_of(values, Scale::ratio);
    EXPECT_EQ(interval.low, rank) << count;
    EXPECT_EQ(interval.high, count + 1 - rank) << count;
  }
}

TEST(IntervalTest, OfFewValuesIsStudentsOnTheScaleOfTheFigure) {
  EXPECT_NEAR(interval_of({1, 2, 3}, Scale::difference).low, -0.484, 0.001);
  EXPECT_NEAR(interval_of({1, 2, 3}, Scale::amount).high, 4.484, 0.001);
  EXPECT_EQ(interval_of({1, 2, 3}, Scale::amount).low, 0);
  const Interval ratio = interval_of({0.5, 1, 2}, Scale::ratio);
  EXPECT_NEAR(ratio.low * ratio.high, 1, 1e-9);
  EXPECT_EQ(interval_of({0, 0, 0}, Scale::amount), (Interval{0, 0}));
}

TEST(IntervalTest, IsUnboundedWhereTheValuesShowNothing) {
  const double never = std::numeric_limits<double>::infinity();
  EXPECT_EQ(interval_of({1}, Scale::ratio), Interval{});
  EXPECT_EQ(interval_of({1, 2, std::nan(""), 4, 5}, Scale::ratio), Interval{});
  EXPECT_EQ(interval_of({1, never, 3}, Scale::amount), (Interval{0, never}));
  EXPECT_EQ(interval_of({never, never, never}, Scale::amount), (Interval{never, never}));
}

TEST(IntervalTest, SeldomLiesWhollyBelowTheTrueMedian) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat.
  std::lognormal_distribution<double> noise(0, 0.1);
  for (const int count : {2, 3, 4, 5, 9, 21}) {
    int below = 0;
    for (int run = 0; run < 2000; ++run) {
      std::vector<double> values(count);
      for (double& value : values) value = noise(random);
      below += interval_of(values, Scale::ratio).high < 1 ? 1 : 0;
    }
    EXPECT_GT(below, 10) << count;
    EXPECT_LT(below, 90) << count;
  }
}

/// For the target that `cqrt` has at least 0.97 of the rate of `raw`, which is 100 by default.
Report judged_rates(std::vector<double> cqrt, std::vector<double> raw = {}) {
  if (raw.empty()) raw.assign(cqrt.size(), 100);
  Report report = rate_report("depth=128", 1, 1);
  report.sections[0].results[0].figures[figure::mpps] = Summary::of(std::move(cqrt));
  report.sections[0].results[1].figures[figure::mpps] = Summary::of(std::move(raw));
  report.targets = judge_targets(report);
  return report;
}

TEST(TargetsTest, AreDecidedOnlyWhenTheWholeIntervalIsOnOneSide) {
  const auto finding = [](std::vector<double> cqrt, std::vector<double> raw = {}) {
    return judged_rates(std::move(cqrt), std::move(raw)).targets.at(0).finding();
  };
  EXPECT_EQ(finding({50}), Finding::unclear);
  EXPECT_EQ(finding({92, 94, 96}), Finding::unclear);
  EXPECT_EQ(finding({98, 100, 102}), Finding::unclear);
  EXPECT_EQ(finding({70, 72, 74}), Finding::missed);
  EXPECT_EQ(finding({99, 99.5, 100}), Finding::held);
  // In a long run, one wild repeat on each side hides no small miss.
  EXPECT_EQ(finding({95, 96, 30, 95, 96, 300, 95, 96, 95}), Finding::missed);
  // Nor does a repeat that only one subject has.
  EXPECT_EQ(finding({70, 71, 72}, {100, 101, 99, 100}), Finding::missed);
  EXPECT_EQ(finding({94, 96, 98}, {100, 101, 99, 100}), Finding::unclear);
}

TEST(TargetsTest, WithAnUpperBoundAreMissedAboveIt) {
  Verdict verdict{.value = 2, .bound = 2, .at_most = true, .interval = {1, 2}};
  EXPECT_EQ(verdict.finding(), Finding::held);
  verdict.interval = {2, 3};
  EXPECT_EQ(verdict.finding(), Finding::unclear);
  verdict.bound = 1.9;
  EXPECT_EQ(verdict.finding(), Finding::missed);
}

TEST(OutputTest, EveryFormShowsATargetsIntervalAndFinding) {
  const Report unclear = judged_rates({90, 95, 96, 96, 99});
  const Report missed = judged_rates({90, 95, 96, 96, 96});
  std::ostringstream out;
  print_targets(unclear, out);
  EXPECT_TRUE(has(out.str(), "0.960  0.900..0.990  >= 0.97  unclear\n")) << out.str();
  EXPECT_FALSE(has(out.str() + render_html(unclear), "MISSED"));
  EXPECT_TRUE(has(render_html(missed), "<td>0.900..0.960</td>"));
  EXPECT_TRUE(has(render_html(missed), "<td class=\"bad\">MISSED</td>"));
  print_json(unclear, out);
  print_json(judged_rates({90}), out);
  for (const char* field : {R"("held": false)", R"("low": 0.9,)", R"("high": 0.99,)",
                            R"("result": "unclear")", R"("low": null)"}) {
    EXPECT_TRUE(has(out.str(), field)) << field;
  }
}

TEST(TargetsTest, AreLeftOutUnlessBothSubjectsRan) {
  Report report = rate_report("depth=128", 96, 100);
  report.sections[0].results[1] = {.case_name = "depth=128", .subject = "raw", .skipped = "no CPU"};
  EXPECT_TRUE(judge_targets(report).empty());
}

TEST(TargetsTest, OfIdlenessAreOnlyForADaemonThatNobodyWatches) {
  Report report;
  report.sections.push_back({"idle",
                             "",
                             figure::cpu_percent,
                             {result_with("queues=1000", "cqrt", figure::cpu_percent, 1)}});
  EXPECT_FALSE(judge_targets(report).at(0).held());

  report.sections[0].results[0].figures[figure::snapshots] = Summary::of({5});
  EXPECT_TRUE(judge_targets(report).empty());
}

TEST(TargetsTest, CountARateThatWasNeverReachedAsLaterThanAnyOther) {
  const auto held = [](std::vector<double> repeats) {
    Result result{"one-core", "cqrt-movable"};
    result.figures[figure::reached_ms] = Summary::of(std::move(repeats));
    return judge_targets({.sections = {{.scenario = "skew", .results = {result}}}}).at(0).held();
  };
  const double never = std::numeric_limits<double>::infinity();
  EXPECT_TRUE(held({5, never, 19}));
  EXPECT_FALSE(held({5, never, 21}));
  EXPECT_FALSE(held({5, never, never}));
}

TEST(TargetsTest, AllNameCasesAndSubjectsThatTheTourRuns) {
  Report report;
  for (const Choice& choice : select_on_soft({}).choices) {
    Section& section = report.sections.emplace_back(Section{choice.scenario->name});
    for (const Case& chosen : choice.cases) {
      for (const std::string& subject : choice.subjects) {
        Result& result = section.results.emplace_back(Result{chosen.name, subject});
        for (const char* name :
             {figure::mpps, figure::p50_us, figure::p99_us, figure::cpu_percent,
              figure::bytes_per_queue, figure::open_us_per_queue, figure::reached_ms,
              figure::trips_per_cpu_second, figure::posts_per_request, figure::entries_per_request,
              figure::allocations, figure::bytes_per_endpoint, figure::open_us_per_endpoint,
              figure::close_us_per_endpoint}) {
          result.figures[name] = Summary::of({1});
        }
      }
    }
  }
  EXPECT_EQ(judge_targets(report).size(), 61);
}

TEST(TableTest, ShowsMediansWithTheirSpreadAndTheReasonForASkip) {
  const std::vector<Sample> samples = {{.figures = {{figure::mpps, 9}, {figure::events, 5}}},
                                       {.figures = {{figure::mpps, 11}, {figure::events, 5}}}};
  const Section section{"cores",
                        "scaling",
                        figure::mpps,
                        {Result::of("n=1", "cqrt", samples),
                         result_with("n=1", "raw", figure::mpps, 123.4),
                         {.case_name = "n=2", .subject = "raw", .skipped = "needs 2 cores"}}};
  std::ostringstream out;
  print_section(section, out);
  EXPECT_EQ(out.str(), R"(
cores: scaling
  case  subject     Mpps  spread  events  lost
  n=1   cqrt        10.0     20%       5     0
  n=1   raw          123       -       -     0
  n=2   raw [1]  skipped
  [1] Skipped: needs 2 cores.
)");
}

TEST(TableTest, GivesASmallRateThreeDigits) {
  EXPECT_EQ(format_number(0.004321), "0.00432");
  EXPECT_EQ(format_number(0.0004321), "0.000432");
}

Report report_full_of(const std::string& text) {
  Result result = result_with(text, text, figure::p50_us, 1);
  result.figures[text] = Summary::of({2});
  result.notes = {text};
  result.faults = {.failed = 1, .first_failure = text};
  return {.device = text,
          .device_note = text,
          .machine = text,
          .sections = {{text, text, text, {result}}, {text, text, figure::p50_us, {result}}},
          .targets = {{text, text, text}}};
}

TEST(OutputTest, UsersTextStaysTextInThePage) {
  const std::string page = render_html(report_full_of("\"'><script>&\x1b\xff"));
  EXPECT_TRUE(has(page, "<svg"));
  EXPECT_TRUE(has(page, "&#34;&#39;&#62;&#60;script&#62;&#38;"));
  for (const char* raw : {"<script", "\"'", "\x1b", "\xff"}) EXPECT_FALSE(has(page, raw)) << raw;
}

TEST(OutputTest, UsersTextSendsNoControlCharacterToATerminal) {
  const Report report = report_full_of("a\x1b[2J\rb");
  std::ostringstream out;
  print_heading(report, out);
  print_section(report.sections[0], out);
  print_targets(report, out);
  EXPECT_TRUE(has(out.str(), "[2J"));
  EXPECT_EQ(out.str().find_first_of("\x1b\r"), std::string::npos);
}

TEST(OutputTest, APlotsNameCannotLeaveItsFolder) {
  const Report report = report_full_of("../x");
  EXPECT_EQ(charts_of(report, report.sections[0]).at(0).id, "---x");
}

TEST(OutputTest, ZeroAndExtremeFiguresStayInsideAPlot) {
  for (const auto style : {Chart::Style::bars, Chart::Style::lines, Chart::Style::scatter}) {
    for (const double value : {0.0, -1.0, 1e-9, 1e12, std::nan("")}) {
      Chart chart{.style = style, .series = {{"cqrt", {{0, value, value, value}}}}};
      if (style != Chart::Style::scatter) chart.categories = {"only"};
      const std::string svg = draw_svg(chart);
      for (const char* bad : {"nan", "inf", "=\"-"}) EXPECT_FALSE(has(svg, bad)) << value << svg;
    }
  }
}

}  // namespace
}  // namespace cqrt::bench
