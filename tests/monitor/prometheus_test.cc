#include <cqrt/connections.h>
#include <cqrt/prometheus.h>
#include <gtest/gtest.h>
#include <prometheus/text_serializer.h>

#include <fstream>
#include <sstream>

#include "runtime/base/text.h"
#include "tests/affinity/expect_text.h"
#include "tests/monitor/scene.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

/// What an endpoint would send. It fails the test if a series comes twice.
struct Scrape {
  explicit Scrape(const PrometheusCollector& collector)
      : text(prometheus::TextSerializer().Serialize(collector.Collect())) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("# TYPE")) ++families;
      if (line.starts_with('#')) continue;
      const std::size_t gap = line.rfind(' ');
      EXPECT_TRUE(series.emplace(line.substr(0, gap), std::stod(line.substr(gap))).second) << line;
    }
  }

  /// -1 if there is no such series.
  double of_queue(const std::string& metric, const std::string& label) const {
    const auto found = series.find("cqrt_queue_" + metric + "{queue=\"" + label + "\"}");
    return found == series.end() ? -1 : found->second;
  }

  std::string text;
  unsigned families = 0;
  std::map<std::string, double> series;
};

class PrometheusTest : public ::testing::Test {
 protected:
  PrometheusCollector collector_with(PrometheusOptions options = {}) {
    return PrometheusCollector([this] { return stats; }, std::move(options));
  }

  Stats stats;
};

TEST_F(PrometheusTest, ARunningRuntimeOffersEveryFamily) {
  const Scene scene;
  RigOptions options = scene.rig_options(/*workers=*/1);
  options.wait = WaitMode::busy;
  options.runtime.host_cores = 1;
  std::atomic<std::size_t> handled = 0;
  const Rig rig(options);
  std::vector<Queue> queues;
  std::vector<std::string> names = awkward_names();
  names.insert(names.end(), {"", "twin", "twin"});
  for (const std::string& name : names) {
    queues.push_back(rig.queue({.name = name, .core = 0, .on_completions = [&](Batch batch) {
                                  handled += batch.size();
                                }}));
    rig.inject(queues.back(), 0, 5);
  }
  ibv_wc failed{};
  failed.status = IBV_WC_RETRY_EXC_ERR;
  rig.soft->complete(queues.back().cq(), failed);
  ASSERT_TRUE(eventually([&] { return handled == names.size() * 5 + 1; }));
  const StuckQueue stuck(rig, "slow\n\xff");
  const std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd(testing::alloc_pd(rig.device.context()),
                                                     testing::dealloc_pd);
  const SharedReceives receives(rig.device, pd.get(), {.buffers = 8, .name = "in\xff"});

  const unsigned fds = open_fds();
  const PrometheusCollector collector(*rig.runtime);
  const Scrape scrape(collector);

  EXPECT_EQ(open_fds(), fds);
  EXPECT_EQ(scrape.families, 50U);
  EXPECT_EQ(scrape.of_queue("completions_total", "twin"), 11);
  EXPECT_EQ(scrape.of_queue("completions_total", "(other)"), 5);
  EXPECT_TRUE(mentions(
      scrape.text,
      {"cqrt_queue_errors_total{queue=\"twin\",status=\"transport retry counter exceeded\"} 1",
       R"(cqrt_stuck_callback_seconds{core="0",queue="slow\\x0a\\xff"})",
       R"(cqrt_srq_low_water_buffers{srq="1",name="in\\xff"} 8)",
       R"(cqrt_queue_failures_total{queue="twin"} 1)", R"(,queue="slow\\x0a\\xff"} 1)"}));
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  if (const char* const file = std::getenv("CQRT_TEST_METRICS_FILE")) {
    std::ofstream(file) << scrape.text;
  }
}

TEST_F(PrometheusTest, ASharedPoolsWorkersComeOnceAndNoEndpointHasASeries) {
  const std::vector<WorkerStats> workers = {
      {.cpu = 3, .working = 2s, .queue_id = 7, .queue = "has no label"}};
  stats.cores = {{.index = 0, .workers = workers}, {.index = 1, .workers = workers}};
  stats.queues = {{.id = 1, .name = "q", .endpoints = 5, .busiest_endpoints = {{"client-1"}}}};
  const Scrape scrape(collector_with());

  const std::string labels = R"({pool="0",worker="0",cpu="3")";
  EXPECT_EQ(scrape.series.at("cqrt_worker_time_seconds_total" + labels + ",state=\"working\"}"), 2);
  EXPECT_EQ(scrape.series.at("cqrt_worker_running" + labels + ",queue=\"(other)\"}"), 1);
  EXPECT_EQ(scrape.of_queue("endpoints", "q"), 5);
  EXPECT_EQ(scrape.text.find("client-1"), std::string::npos);
}

TEST_F(PrometheusTest, TimesAreSecondsAndBucketsAreCumulative) {
  Histogram times{.buckets = std::vector<std::uint64_t>(36), .sum = 2'500'000'000};
  times.buckets[3] = times.buckets[9] = times.buckets[10] = times.buckets[35] = 1;
  stats.cores = {{.cpu = 4, .group = "g", .working = 1500ms, .handler_time_ns = times}};
  const PrometheusCollector collector = collector_with();
  const Scrape scrape(collector);

  const std::string labels = R"({core="0",cpu="4",group="g")";
  EXPECT_EQ(scrape.series.at("cqrt_core_time_seconds_total" + labels + ",state=\"working\"}"), 1.5);
  EXPECT_EQ(scrape.series.at("cqrt_core_handler_time_seconds_sum" + labels + '}'), 2.5);
  const std::string start = "cqrt_core_handler_time_seconds_bucket" + labels + ",le=\"";
  std::map<double, double> buckets;
  for (const auto& [name, value] : scrape.series) {
    if (name.starts_with(start)) buckets[std::stod(name.substr(start.size()))] = value;
  }
  ASSERT_EQ(buckets.size(), 15U);
  EXPECT_DOUBLE_EQ(buckets.begin()->first, 256e-9);
  EXPECT_EQ(buckets.begin()->second, 1);
  EXPECT_EQ(buckets.lower_bound(1e-6)->second, 3);
  EXPECT_EQ(buckets.lower_bound(17)->second, 3);
  EXPECT_EQ(buckets.rbegin()->second, 4);
}

TEST_F(PrometheusTest, TheLogAndOnEventHaveSeriesWithNoLabels) {
  stats = {.dropped_log_lines = 7, .on_event_stuck = 2s, .log_stuck = 1500ms};
  const Scrape scrape(collector_with());
  EXPECT_EQ(scrape.series.at("cqrt_log_dropped_lines_total"), 7);
  EXPECT_EQ(scrape.series.at("cqrt_log_stuck_seconds"), 1.5);
  EXPECT_EQ(scrape.series.at("cqrt_on_event_stuck_seconds"), 2);
}

TEST_F(PrometheusTest, QueuesAreCountedByHolderForTheirLabelAndForTheCoreThatHasThem) {
  stats = made_up_stats(2, 0);
  stats.queues = {{.id = 1, .name = "a", .holder = Holder::pool},
                  {.id = 2, .name = "a", .holder = Holder::pool, .holder_core = 1},
                  {.id = 3, .name = "a"},
                  {.id = 4, .name = "b", .core = 1, .holder = Holder::waiter, .holder_core = 1}};
  const Scrape scrape(collector_with());

  const auto held = [&](const std::string& start) {
    std::vector<double> counts;
    for (const char* const holder : {"core", "pool", "waiter"}) {
      counts.push_back(scrape.series.at(start + ",holder=\"" + holder + "\"}"));
    }
    return counts;
  };
  EXPECT_EQ(held(R"(cqrt_queue_held{queue="a")"), (std::vector<double>{1, 2, 0}));
  EXPECT_EQ(held(R"(cqrt_queue_held{queue="b")"), (std::vector<double>{0, 0, 1}));
  EXPECT_EQ(held(R"(cqrt_core_held_queues{core="0",cpu="",group="")"),
            (std::vector<double>{1, 1, 0}));
  EXPECT_EQ(held(R"(cqrt_core_held_queues{core="1",cpu="",group="")"),
            (std::vector<double>{0, 1, 1}));
  EXPECT_EQ(scrape.of_queue("away", "a"), 1);
  EXPECT_EQ(scrape.of_queue("away", "b"), 0);
  EXPECT_EQ(scrape.series.at(R"(cqrt_core_borrowed_queues{core="0",cpu="",group=""})"), 0);
  EXPECT_EQ(scrape.series.at(R"(cqrt_core_borrowed_queues{core="1",cpu="",group=""})"), 1);
}

TEST_F(PrometheusTest, LoansAndMovesOutlastAQueueButItsHolderDoesNot) {
  const PrometheusCollector collector = collector_with();
  stats.queues = {{.id = 1, .name = "a", .holder_core = 1, .loans = 10, .moves = 1},
                  {.id = 2, .name = "a", .loans = 20, .moves = 2}};
  EXPECT_EQ(Scrape(collector).of_queue("away", "a"), 1);

  stats.queues = {{.id = 2, .name = "a", .loans = 25, .moves = 4}};
  const Scrape second(collector);
  EXPECT_EQ(second.of_queue("loans_total", "a"), 35);
  EXPECT_EQ(second.of_queue("moves_total", "a"), 5);
  EXPECT_EQ(second.of_queue("away", "a"), 0);
}

TEST_F(PrometheusTest, TenThousandQueuesMakeNoMoreSeriesThanAHundredAndNothingIsLeftOut) {
  stats = made_up_stats(1, 100);
  const Scrape few(collector_with());
  stats = made_up_stats(1, 10'000);
  const Scrape many(collector_with());

  EXPECT_EQ(many.series.size(), few.series.size());
  EXPECT_EQ(many.of_queue("completions_total", "queue-9900"), 9900);
  EXPECT_EQ(many.of_queue("open", "(other)"), 9900);
  EXPECT_EQ(many.of_queue("completions_total", "(other)"), 9899.0 * 9900 / 2);
}

TEST_F(PrometheusTest, ALabelKeepsItsPlaceAndCountersNeverFall) {
  const PrometheusCollector collector = collector_with({.max_queue_labels = 1});
  stats.queues = {{.id = 1, .name = "a", .completions = 10},
                  {.id = 2, .name = "a", .completions = 20},
                  {.id = 3, .name = "b", .completions = 5}};
  EXPECT_EQ(Scrape(collector).of_queue("completions_total", "a"), 30);

  stats.queues = {{.id = 2, .name = "a", .completions = 21},
                  {.id = 3, .name = "b", .completions = 500}};
  const Scrape second(collector);
  EXPECT_EQ(second.of_queue("completions_total", "a"), 31);
  EXPECT_EQ(second.of_queue("completions_total", "b"), -1);

  stats.queues = {{.id = 3, .name = "b", .completions = 507}};
  const Scrape third(collector);
  EXPECT_EQ(third.of_queue("completions_total", "a"), -1);
  EXPECT_EQ(third.of_queue("completions_total", "b"), 7);
  EXPECT_EQ(third.of_queue("completions_total", "(other)"), 500);
}

TEST_F(PrometheusTest, TheHostCanChooseLabelsAndThePrefix) {
  stats = made_up_stats(0, 4);
  const auto kind = [](const std::string& name) { return name.substr(0, name.find('-')); };
  EXPECT_EQ(Scrape(collector_with({.queue_label = kind})).of_queue("open", "queue"), 4);
  EXPECT_TRUE(mentions(Scrape(collector_with({.prefix = "d2"})).text, {"\nd2_queue_open{"}));
  for (const char* const prefix : {"", "2d", "a-b", "a\n"}) {
    EXPECT_THROW(collector_with({.prefix = prefix}), Error) << prefix;
  }
}

TEST_F(PrometheusTest, NamesStayTextAndThoseThatLookAlikeShareASeries) {
  for (const char* const name : {"\xff", "\\xff", "(other)", "", "say \"hi\"\n", "日本🚀"}) {
    stats.queues.push_back({.id = stats.queues.size() + 1, .name = name});
  }
  stats.cores = {{.group = "\x1b\"", .stuck = {{"a", 1s}, {"a", 2s}}}};
  const Scrape scrape(collector_with());

  EXPECT_EQ(scrape.of_queue("open", R"(\\xff)"), 2);
  EXPECT_EQ(scrape.of_queue("open", "(other)"), 2);
  EXPECT_EQ(scrape.of_queue("open", R"(say \"hi\"\\x0a)"), 1);
  EXPECT_EQ(scrape.of_queue("open", "日本🚀"), 1);
  EXPECT_TRUE(mentions(scrape.text, {R"(group="\\x1b\"")", "queue=\"a\"} 2"}));
}

TEST_F(PrometheusTest, ALabelEscapesTheSameBytesAsTheLog) {
  for (unsigned start = 0; start < 0x10000; ++start) {
    for (const char* const rest : {"", "\x80", "\xbf\xbf"}) {
      const auto text =
          std::string{static_cast<char>(start >> 8U), static_cast<char>(start)} + rest;
      ASSERT_EQ(detail::metrics::label_value(text), detail::printable(text));
    }
  }
}

}  // namespace
}  // namespace cqrt::test
