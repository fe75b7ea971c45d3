#include <gtest/gtest.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/top/figures.h"
#include "cli/top/json.h"
#include "cli/top/screen.h"
#include "runtime/base/text.h"
#include "tests/affinity/expect_text.h"
#include "tests/monitor/scene.h"
#include "tests/monitor/top_process.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;
using top::Order;
using top::Report;
using top::Snapshot;
using top::View;

constexpr std::string_view screen_taken = "\x1b[?1049h";

/// Whether an xterm's usual screen, cursor and mode are back.
bool gave_terminal_back(TopProcess& top) {
  return top.shows("\x1b[?25h") && top.shows("\x1b[?1049l") && top.terminal_is_usual();
}

Report first_second_of(Stats stats) {
  return top::compare(nullptr, {.program = "d", .uptime = 1s, .stats = std::move(stats)});
}

std::string drawn(const Report& report, const View& view) {
  std::string text;
  for (const top::Line& line : top::draw_screen(&report, view)) text += line.text() + '\n';
  return text;
}

/// The cell under `title`, in the first row after it that starts with `row`.
std::string cell(const std::string& screen, const std::string& row, const std::string& title) {
  std::istringstream lines(screen);
  std::vector<std::string> titles;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream stream(line);
    const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    if (std::ranges::count(words, title) != 0) titles = words;
    if (titles.empty() || words.empty() || words.front() != row) continue;
    return words.at(static_cast<std::size_t>(std::ranges::find(titles, title) - titles.begin()));
  }
  return "no such cell in\n" + screen;
}

Stats awkward_stats(unsigned cores) {
  const std::vector<std::string> names = awkward_names();
  Stats stats = made_up_stats(cores, 40);
  for (QueueStats& queue : stats.queues) {
    queue.name = names[(queue.id - 1) % names.size()];
    queue.handoff_delay = 1ms / queue.id;
    queue.holder = static_cast<Holder>(queue.id % 4);
    queue.holder_core = queue.id % 5 == 0 ? UINT_MAX : queue.id % 3;
    queue.loans = queue.moves = UINT64_MAX / queue.id;
  }
  stats.queues.back().name += std::string(300, 'w');
  for (CoreStats& core : stats.cores) {
    core.group = names[core.index % names.size()];
    core.working = core.spinning = 1s;
    if (core.index % 3 == 0) core.stuck = {{core.group, 2s}};
    core.pool = core.index;
    core.workers = {{.working = 1s, .queue_id = 1, .queue = core.group}};
  }
  for (const std::string& name : names) {
    stats.latest_slow_calls.push_back({.queue_id = 1, .queue = name, .thread = name, .ran = 1h});
    stats.queues[0].busiest_endpoints.push_back({.name = name, .stats = {.waiting = UINT_MAX}});
    stats.shared_receives.push_back({.name = name, .stats = {.running_low = true}});
  }
  stats.slow_calls = UINT64_MAX;
  return stats;
}

TEST(ReportTest, RatesCoverTheTimeBetweenTwoSnapshotsAsQueuesComeAndGo) {
  Snapshot before{.uptime = 10s};
  before.stats.cores = {{.working = 5s, .asleep = 5s, .completions = 100}};
  before.stats.queues = {{.id = 1, .completions = 60}, {.id = 2, .completions = 40}};
  Snapshot after{.uptime = 12s};
  after.stats.cores = {{.working = 6s, .spinning = 500ms, .asleep = 5500ms, .completions = 130}};
  after.stats.queues = {{.id = 2, .completions = 50}, {.id = 3, .completions = 20}};

  const Report report = top::compare(&before, after);
  EXPECT_EQ(report.cores.at(0).time.working, 0.5);
  EXPECT_EQ(report.cores.at(0).time.spinning, 0.25);
  EXPECT_EQ(report.cores.at(0).completion_rate, 15);
  EXPECT_EQ(report.queues.at(0).completion_rate, 5);
  EXPECT_EQ(report.queues.at(1).completion_rate, 10);

  EXPECT_FALSE(top::same_moment(before, after));
  EXPECT_TRUE(top::same_moment(after, before)) << "time must not run backwards";

  after.started = 1s;
  EXPECT_EQ(top::compare(&before, after).interval, 12s) << "another runtime starts from zero";
}

/// One core with four workers, a slow call, an SRQ and two endpoints, after that many seconds.
Snapshot troubled(unsigned seconds) {
  const auto time = seconds * 1000ms;
  Stats stats = made_up_stats(1, 30);
  stats.cores[0].workers = {
      {.cpu = 4, .working = time, .cpu_time = time / 50, .queue_id = 1, .queue = "disk"},
      {.cpu = 5, .working = time, .cpu_time = time, .queue_id = 2},
      {.cpu = 6, .working = time / 4, .spinning = time / 4, .asleep = time / 2},
      {.cpu = 7, .asleep = time}};
  stats.slow_limit = 10ms;
  stats.slow_calls = 9;
  stats.latest_slow_calls.assign(8, {.queue_id = 2, .queue = "victim", .waited = 390ms});
  stats.latest_slow_calls.push_back({.queue_id = 1, .queue = "culprit", .ran = 400ms});
  stats.queues[0].endpoints = 2;
  stats.queues[0].busiest_endpoints = {
      {"busy", 1, {.sends = seconds * std::uint64_t{100}, .outstanding = 16}},
      {"deaf", 2, {.sends = 50, .outstanding = 8, .waiting = 3, .messages_held = 2}}};
  stats.shared_receives = {{1, "inbox", {.buffers = 64, .low_water = 3, .running_low = true}}};
  return {.program = "d", .uptime = time, .stats = stats};
}

TEST(ScreenTest, ASmallTerminalTellsEachTroubleFromTheOthers) {
  const Snapshot before = troubled(1);
  const std::string screen = drawn(top::compare(&before, troubled(2)), {.width = 80, .height = 24});
  EXPECT_TRUE(mentions(screen, {"BUSIEST OF 4", "2% BLOCKED   disk", "100% SATURATED #2"}));
  EXPECT_TRUE(mentions(screen, {"SLOW CALLS: 9, limit 10.0ms", "culprit", "400ms", "390ms",
                                "SRQ inbox  LOW", "low water 3", "Queues by rate: 4 of 30"}));
  EXPECT_LT(screen.find("deaf"), screen.find("NO PROGRESS"));
  EXPECT_LT(screen.rfind("NO PROGRESS"), screen.find("busy"));
}

TEST(JsonTest, HasWorkersSlowCallsEndpointsAndSrqsThatHaveComeOverTheWire) {
  const Snapshot before = troubled(1);
  std::ostringstream out;
  top::write_json(out, top::compare(&before, detail::decode(detail::encode(troubled(2)))),
                  Order::name, 1);
  const json report = json::parse(out.str());
  EXPECT_EQ(report["cores"][0]["workers"][0]["on_cpu_percent"], 2);
  EXPECT_EQ(report["cores"][0]["workers"][0]["queue"], "disk");
  EXPECT_EQ(report["cores"][0]["workers"][2], json::parse(R"({
      "index": 2, "cpu": 6, "working_percent": 25, "spinning_percent": 25, "asleep_percent": 50,
      "working_ns": 500000000, "spinning_ns": 500000000, "asleep_ns": 1000000000,
      "on_cpu_percent": 0, "cpu_time_ns": 0, "queue": null, "queue_id": null})"));
  EXPECT_EQ(report["latest_slow_calls"][8], json::parse(R"({"queue": "culprit", "queue_id": 1,
      "thread": "", "waited_ns": 0, "ran_ns": 400000000, "ended_unix_ns": 0})"));
  EXPECT_EQ(report["queues"][0]["busiest_endpoints"][1], json::parse(R"({
      "name": "deaf", "qp_num": 2, "outstanding": 8, "waiting": 3, "messages_held": 2,
      "sends": 50, "messages": 0, "no_progress": true})"));
  EXPECT_EQ(report["shared_receives"][0], json::parse(R"({
      "id": 1, "name": "inbox", "buffers": 64, "posted": 0, "held": 0, "low_water": 3,
      "running_low": true, "shortages": 0, "messages": 0})"));
}

TEST(ReportTest, EachOrderPutsItsOwnQueueFirst) {
  Stats stats = made_up_stats(1, 10);
  for (QueueStats& queue : stats.queues) queue.core = 1;
  stats.queues[0].handoff_delay = stats.queues[0].handler_time = 1h;  // Idle, so long ago.
  stats.queues[1].completions = 100;
  stats.queues[2].handoff_delay = 1ms;
  stats.queues[3].handler_time = 1ms;
  stats.queues[4].ring_fill = 1;
  stats.queues[5].stalls = 1;
  stats.queues[6].errors[IBV_WC_WR_FLUSH_ERR] = 1;
  stats.queues[7].core = 0;
  stats.queues[8].name = "a";
  stats.queues[9].moves = 1;
  const Report report = first_second_of(stats);

  for (std::size_t order = 0; order < top::order_names.size(); ++order) {
    EXPECT_EQ(top::first_queues(report, static_cast<Order>(order), 1).at(0)->stats->id, order + 2)
        << top::order_names.at(order);
  }
}

TEST(ScreenTest, FiguresRoundIntoTheNextUnit) {
  EXPECT_EQ(top::short_count(0.4), "0.4");
  EXPECT_EQ(top::short_count(999.6), "1.00k");
  EXPECT_EQ(top::short_count(99'960), "100k");
  EXPECT_EQ(top::short_time(12'340ns), "12.3us");
  EXPECT_EQ(top::short_time(307s), "5m07s");
  EXPECT_EQ(top::short_time(49h), "2d01h");
}

TEST(ScreenTest, ABarIsSharedOutAsTheTimeWas) {
  Stats stats = made_up_stats(1, 0);
  stats.cores[0] = {.working = 3s, .spinning = 1s, .asleep = 2s};
  const std::string bar = std::string(30, '#') + std::string(10, '+') + std::string(20, '.');
  EXPECT_TRUE(mentions(drawn(first_second_of(stats), {.width = 200}), {' ' + bar + "  50%  17%"}));
}

TEST(ScreenTest, FitsAnySizeAndLetsNoControlCharacterThrough) {
  for (const unsigned cores : {0, 2, 70}) {
    const Report report = first_second_of(awkward_stats(cores));
    for (const std::size_t width : {1, 7, 20, 41, 80, 200}) {
      for (const std::size_t height : {1, 3, 8, 24, 60}) {
        const View view{width,       height,         {.unicode = height != 24},
                        Order::name, top::unlimited, height == 8 ? "gone \x1b[2J" : ""};
        const top::Lines lines = top::draw_screen(&report, view);
        ASSERT_LE(lines.size(), height);
        for (const top::Line& drawn_line : lines) {
          const std::string line = drawn_line.text();
          ASSERT_LE(top::width_of(line), width) << line;
          ASSERT_EQ(detail::printable(line), line);
          ASSERT_TRUE(view.look.unicode || top::width_of(line) == line.size()) << line;
        }
      }
    }
  }
}

TEST(ScreenTest, NamesStayTextAndWideOnesKeepTheColumnsInLine) {
  Stats stats = made_up_stats(1, 2);
  stats.queues[0].name = "日本語e\xcc\x81";
  stats.queues[1].name = "{}%n\x1b[2J\n\xff";
  EXPECT_TRUE(mentions(drawn(first_second_of(stats), {.look = {.unicode = true}}),
                       {"\n日本語e\xcc\x81" + std::string(20 - 7 + 4, ' ') + '0',
                        "\n{}%n\\x1b[2J\\x0a\\xff" + std::string(20 - 19 + 4, ' ') + '0'}));
  EXPECT_EQ(top::shortened("日本語のキュー-17", 9, {.unicode = true}), "日本…-17");
}

TEST(ScreenTest, APrintedLineHasAnsiColoursOnlyIfTheLookDoes) {
  const auto printed = [](bool colour) {
    return top::Line(20, {.colour = colour}).add("a", top::Style::alarm).add("b ").text();
  };
  EXPECT_EQ(printed(true), "\x1b[1;37;41ma\x1b[mb");
  EXPECT_EQ(printed(false), "ab");
}

TEST(ScreenTest, AStuckCallbackIsShownHoweverManyCoresThereAre) {
  for (const unsigned cores : {1, 40, 500}) {
    Stats stats = made_up_stats(cores, 50);
    stats.cores.back().stuck = {{"disk", 2500ms}};
    const std::string last = std::to_string(cores - 1);
    for (const std::size_t width : {40, 80}) {
      const std::string screen = drawn(first_second_of(stats), {.width = width, .height = 24});
      EXPECT_TRUE(mentions(screen, {"1 CORE STALLED", "core " + last + " stuck 2.50s in", "'disk'",
                                    ' ' + last + ' ', "queue-49"}));
      EXPECT_NE(screen.find("STALLED"), screen.rfind("STALLED")) << screen;
    }
  }
}

TEST(ScreenTest, AStuckOnEventOrLogAndDroppedLinesAreShownOnlyIfThereAreAny) {
  const View view{.width = 120, .height = 10};
  const Stats troubled{.dropped_log_lines = 7, .on_event_stuck = 2s, .log_stuck = 3s};
  EXPECT_TRUE(mentions(drawn(first_second_of(troubled), view),
                       {"ON_EVENT STUCK 2", "LOG STUCK 3", "7 log lines dropped"}));
  EXPECT_EQ(drawn(first_second_of({}), view).find("STUCK"), std::string::npos);
}

TEST(ScreenTest, ADelayedQueueIsShownThoughOthersAreBusier) {
  Stats stats = made_up_stats(1, 1000);
  stats.queues[1].handoff_delay = 7ms;
  EXPECT_TRUE(mentions(drawn(first_second_of(stats), {.height = 24}),
                       {"queue-999", "Most delayed", "queue-1 ", "7.00ms"}));
}

TEST(ScreenTest, AQueueThatIsStillWaitingIsTheMostDelayed) {
  Snapshot before{.uptime = 1s, .stats = made_up_stats(1, 1000)};
  before.stats.queues[1].ring_fill = before.stats.queues[2].ring_fill = 3;
  Snapshot after = before;
  after.uptime = 2s;
  for (QueueStats& queue : after.stats.queues) {
    if (queue.name == "queue-1") continue;
    queue.completions *= 2;
    queue.handoff_delay = 7ms;
  }
  const Report report = top::compare(&before, after);

  EXPECT_EQ(top::first_queues(report, Order::delay, 1).at(0)->stats->name, "queue-1");
  EXPECT_FALSE(report.queues.at(2).waiting);
  EXPECT_TRUE(mentions(drawn(report, {.height = 24}), {"Most delayed", "queue-1 ", "WAITING"}));
}

TEST(ScreenTest, AQueueShowsItsHolderAndTheCoreThatItHasGoneTo) {
  Stats stats = made_up_stats(128, 5);
  stats.queues[1].holder = Holder::waiter;
  stats.queues[2].holder_core = 1;
  stats.queues[3].holder = Holder::pool;
  stats.queues[3].holder_core = 127;
  stats.queues[3].loans = 4500;
  stats.queues[3].moves = 7;
  stats.queues[4].holder = static_cast<Holder>(9);  // NOLINT: as a later daemon may send.
  const Report report = first_second_of(stats);

  const std::string screen = drawn(report, {.width = 80});
  EXPECT_EQ(cell(screen, "queue-0", "HOLDER"), "core");
  EXPECT_EQ(cell(screen, "queue-1", "HOLDER"), "waiter");
  EXPECT_EQ(cell(screen, "queue-2", "HOLDER"), "core@1");
  EXPECT_EQ(cell(screen, "queue-3", "HOLDER"), "pool@127");
  EXPECT_EQ(cell(screen, "queue-4", "HOLDER"), "other");
  EXPECT_EQ(cell(screen, "queue-3", "CORE"), "0");
  EXPECT_EQ(cell(screen, "queue-3", "MOVES"), "7");
  EXPECT_EQ(cell(drawn(report, {.width = 120}), "queue-3", "LOANS"), "4.50k");
  EXPECT_EQ(cell(drawn(report, {.width = 30, .order = Order::moves}), "queue-3", "MOVES"), "7");
}

TEST(ScreenTest, MovesTakeNoRoomUntilAQueueHasMovedOrTheyAreSortedBy) {
  const Report report = first_second_of(made_up_stats(2, 1));
  EXPECT_EQ(drawn(report, {.width = 200}).find("MOVES"), std::string::npos);
  EXPECT_EQ(cell(drawn(report, {.order = Order::moves}), "queue-0", "MOVES"), "0");
}

TEST(ScreenTest, TheWaitInTheCqAppearsOnceAQueueHasTimestamps) {
  Stats stats = made_up_stats(1, 2);
  EXPECT_EQ(drawn(first_second_of(stats), {.width = 200}).find("IN-CQ"), std::string::npos);
  stats.queues[1].cq_wait = std::chrono::milliseconds(12);
  const std::string screen = drawn(first_second_of(stats), {.width = 120});
  EXPECT_EQ(cell(screen, "queue-0", "IN-CQ"), "-");
  EXPECT_TRUE(cell(screen, "queue-1", "IN-CQ").starts_with("12"));
}

TEST(ScreenTest, ACoreThatSleepsWhileItsPoolPollsDoesNotLookIdle) {
  Stats stats = made_up_stats(3, 3);
  stats.queues[0].holder = stats.queues[1].holder = Holder::pool;
  stats.queues[1].core = 1;  // Core 0 has borrowed it.
  stats.queues[2] = {.id = 3, .core = 2, .holder = Holder::waiter, .holder_core = 2};
  const std::string screen = drawn(first_second_of(stats), {.width = 80});

  EXPECT_EQ(cell(screen, "0", "LENT"), "2");
  EXPECT_EQ(cell(screen, "1", "LENT"), "0");
  EXPECT_EQ(cell(screen, "2", "LENT"), "1");
  EXPECT_TRUE(cell(screen, "0", "TIME").starts_with("~~~")) << screen;
  EXPECT_TRUE(cell(screen, "1", "TIME").starts_with("...")) << screen;
  EXPECT_TRUE(mentions(screen, {"~ asleep, pool polls"}));
  EXPECT_EQ(drawn(first_second_of(made_up_stats(3, 3)), {}).find('~'), std::string::npos);
}

TEST(ScreenTest, ACoreWhosePoolPollsIsNotLeftOutAsLessBusy) {
  Stats stats = made_up_stats(500, 1);
  for (CoreStats& core : stats.cores) core.working = core.asleep = 1s;
  stats.cores.back().working = 0s;
  stats.queues[0] = {.id = 1, .core = 499, .holder = Holder::pool, .holder_core = 499};
  EXPECT_TRUE(mentions(drawn(first_second_of(stats), {.width = 80, .height = 24}),
                       {" 499 ~~~", "less busy cores"}));
}

TEST(JsonTest, HasThePromisedFields) {
  Stats stats;
  stats.cores = {{0,
                  3,
                  "fast",
                  500ms,
                  200ms,
                  300ms,
                  40,
                  6,
                  2,
                  1,
                  1,
                  50us,
                  {{1, 2}, 3},
                  {{4}, 5},
                  {{6}, 7},
                  {{"disk", 2s}, {"", 1s}}}};
  stats.queues = {{9,
                   "disk",
                   0,
                   40,
                   {{IBV_WC_WR_FLUSH_ERR, 3}},
                   4,
                   5,
                   6,
                   7,
                   true,
                   8,
                   16,
                   10ns,
                   11ns,
                   Holder::pool,
                   0,
                   17,
                   18,
                   19ns}};
  stats.cores[0].cq_wait_ns = {{8}, 9};
  stats.dropped_log_lines = 12;
  stats.on_event_stuck = 13ns;
  stats.log_stuck = 14ns;
  std::ostringstream out;
  top::write_json(out, first_second_of(stats), Order::rate, top::unlimited);

  EXPECT_EQ(json::parse(out.str()).dump(), json::parse(R"({
    "pid": 0, "program": "d", "uptime_ns": 1000000000, "interval_ns": 1000000000, "queue_count": 1,
    "dropped_log_lines": 12, "on_event_stuck_ns": 13, "log_stuck_ns": 14,
    "slow_limit_ns": 0, "slow_calls": 0, "latest_slow_calls": [], "shared_receives": [],
    "cores": [{
      "index": 0, "cpu": 3, "group": "fast", "stalled": true,
      "stuck": [{"queue": "disk", "time_ns": 2000000000}, {"queue": null, "time_ns": 1000000000}],
      "working_percent": 50.0, "spinning_percent": 20.0, "asleep_percent": 30.0,
      "completions_per_second": 40.0, "wakeups_per_second": 6.0,
      "working_ns": 500000000, "spinning_ns": 200000000, "asleep_ns": 300000000,
      "completions": 40, "wakeups": 6, "empty_wakeups": 2, "queues": 1, "hot_queues": 1,
      "pool_queues": 1, "waiter_queues": 0,
      "spin_window_ns": 50000, "batch_size": {"buckets": [1, 2], "sum": 3},
      "handoff_delay_ns": {"buckets": [4], "sum": 5}, "handler_time_ns": {"buckets": [6], "sum": 7},
      "cq_wait_ns": {"buckets": [8], "sum": 9}, "pool": 0, "workers": []}],
    "queues": [{
      "id": 9, "name": "disk", "core": 0, "completions_per_second": 40.0, "completions": 40,
      "errors": [{"status": 5, "text": "Work Request Flushed Error", "count": 3}],
      "events": 4, "ack_calls": 5, "budget_exhaustions": 6, "stalls": 7, "stalled": true,
      "waiting": false, "ring_fill": 8, "ring_size": 16, "handoff_delay_ns": 10, "handler_time_ns": 11,
      "holder": "pool", "holder_core": 0, "loans": 17, "moves": 18, "cq_wait_ns": 19,
      "slow_calls": 0, "endpoints": 0, "busiest_endpoints": []}]})")
                                               .dump());
}

class TopTest : public ::testing::Test, protected Scene {
 protected:
  static std::string output_of(std::vector<std::string> arguments, int status = 0) {
    TopProcess top(std::move(arguments), TopProcess::Output::pipe);
    EXPECT_EQ(top.wait(), W_EXITCODE(status, 0)) << top.output();
    return top.output();
  }
  json report() const {
    return json::parse(output_of({path, "--once", "--json", "--interval", "0.01"}));
  }
  TopProcess live(const std::string& interval = "0.02") const {
    return {{path, "--interval", interval}, TopProcess::Output::terminal};
  }
  TopProcess live_with(std::vector<std::string> settings) const {
    return {{path, "--interval", "0.02"}, TopProcess::Output::terminal, std::move(settings)};
  }
};

TEST_F(TopTest, ShowsAHandlerAsStuckWhileItBlocks) {
  for (const unsigned workers : {0, 1}) {
    const Rig rig(rig_options(workers));
    TopProcess top = live();
    StuckQueue stuck(rig, "slow-disk");

    EXPECT_TRUE(top.shows("1 CORE STALLED") && top.shows("core 0 stuck ") &&
                top.shows("in queue 'slow-disk'"));
    const json core = report()["cores"][0];
    EXPECT_TRUE(core["stalled"] == true && core["stuck"][0]["queue"] == "slow-disk") << core;
    EXPECT_GE(core["stuck"][0]["time_ns"].get<std::int64_t>(), 20'000'000);

    stuck.latch.open();
    EXPECT_TRUE(eventually([this] { return report()["cores"][0]["stalled"] == false; }));
  }
}

TEST_F(TopTest, NamesStayTextInJson) {
  const auto server = serve(awkward_stats(1));
  const std::string text = output_of({path, "--json", "--interval", "0.01"});
  EXPECT_TRUE(std::ranges::all_of(
      text, [](char one) { return one == '\n' || (one >= ' ' && one <= '~'); }));

  const json all = json::parse(text);
  const std::vector<std::string> names = awkward_names();
  EXPECT_EQ(all["cores"][0]["group"].get<std::string>(), names[0]);
  for (std::size_t index = 0; index < names.size(); ++index) {
    const auto name = all["queues"][index]["name"].get<std::string>();
    EXPECT_TRUE(names[index].starts_with("bad") ? name.starts_with("bad\ufffd")
                                                : name == names[index])
        << name;
  }
}

TEST_F(TopTest, TheQueueThatMovedMostComesFirstWithItsHolder) {
  Stats stats = made_up_stats(2, 3);
  stats.queues[1] = {.id = 2, .holder = Holder::pool, .holder_core = 1, .loans = 8, .moves = 3};
  const auto server = serve(stats);
  const json all =
      json::parse(output_of({path, "--json", "--interval", "0.01", "--sort", "moves"}));

  const json& queue = all["queues"][0];
  EXPECT_TRUE(queue["core"] == 0 && queue["holder"] == "pool" && queue["holder_core"] == 1 &&
              queue["loans"] == 8 && queue["moves"] == 3)
      << queue;
  EXPECT_TRUE(all["cores"][0]["pool_queues"] == 0 && all["cores"][1]["pool_queues"] == 1) << all;
}

TEST_F(TopTest, PrintsOnePlainReportWhenTheOutputIsNoTerminal) {
  const auto server = serve(awkward_stats(2));
  const std::string text =
      output_of({path, "--interval", "0.01", "--sort", "name", "--limit", "3"});
  EXPECT_TRUE(mentions(text, {"Queues by name: 3 of 40", "STALLED"}));
  EXPECT_EQ(text.find('\x1b'), std::string::npos);
}

TEST_F(TopTest, BadUsageAndAMissingDaemonGiveTheCauseAndTheCure) {
  EXPECT_TRUE(mentions(output_of({}, 2), {"needs a SOCKET"}));
  EXPECT_TRUE(mentions(output_of({path, "--sort", "size"}, 2), {"'size'", "rate, delay"}));
  for (const char* const interval : {"0", "nan", "1e99"}) {
    EXPECT_TRUE(mentions(output_of({path, "--interval", interval}, 2), {"0.01 to 3600"}));
  }
  EXPECT_TRUE(mentions(output_of({path + std::string(108, 'x')}, 2), {"shorter"}));
  EXPECT_TRUE(mentions(output_of({path, "--json"}, 1), {path, "no such socket", "stats_socket"}));
  EXPECT_TRUE(mentions(output_of({folder.write("/file", "")}, 1), {"not a socket"}));
}

TEST_F(TopTest, KeysSortAndAResizeRedrawsAtOnce) {
  const auto server = serve(made_up_stats(1, 100));
  TopProcess top = live("3600");
  ASSERT_TRUE(top.shows("Queues by rate: 16 of 100"));
  top.type("d");
  EXPECT_TRUE(top.shows("Queues by delay"));
  top.resize(60, 40);
  EXPECT_TRUE(top.shows("Queues by delay: 32 of 100"));
  top.type("q");
  EXPECT_EQ(top.wait(), 0);
  EXPECT_TRUE(gave_terminal_back(top));
}

TEST_F(TopTest, TheLettersInAKeysSequenceAreNoCommands) {
  const auto server = serve(made_up_stats(1, 1));
  TopProcess top = live();
  ASSERT_TRUE(top.shows("Queues by rate"));
  top.type("\x1bOQn");  // F2, and a key that does count.
  ASSERT_TRUE(top.shows("Queues by name"));
  top.type("\x1b[99Q");  // No terminfo entry lists this one.
  // What is typed along with it is dropped too, so this types until a key counts.
  EXPECT_TRUE(eventually([&] {
    top.type("d");
    return !top.shows("Queues by ") || top.output().starts_with("delay");
  }));
  top.signal(SIGTERM);
  EXPECT_EQ(top.wait(), W_EXITCODE(0, SIGTERM));
}

TEST_F(TopTest, HasColoursUnlessTheyAreTurnedOff) {
  const auto server = serve(awkward_stats(1));
  for (const bool colour : {false, true}) {
    TopProcess top = live_with({colour ? "NO_COLOR=" : "NO_COLOR=1"});
    ASSERT_TRUE(top.shows("Queues by rate"));
    top.type("n");
    ASSERT_TRUE(top.shows("Queues by name"));
    top.type("q");
    ASSERT_EQ(top.wait(), 0);
    // The last line, with the keys, was still to come.
    EXPECT_EQ(top.output().find("\x1b[46m") != std::string::npos, colour);
    EXPECT_EQ(top.output().find(";7m") != std::string::npos, colour);
  }
}

TEST_F(TopTest, NamesStayTextInTheLiveViewWhateverTheLocale) {
  Stats stats = made_up_stats(1, 2);
  stats.queues[1].name = "日本e\xcc\x81";
  stats.queues[0].name = "%s%n\x1b[2J";
  const auto server = serve(stats);
  for (const std::string locale : {"C.UTF-8", "not_INSTALLED.UTF-8", "C", "de_DE.ISO-8859-1"}) {
    TopProcess top({path, "--sort", "name"}, TopProcess::Output::terminal, {"LANG=" + locale});
    EXPECT_TRUE(top.shows("%s%n\\x1b[2J")) << locale;
    EXPECT_TRUE(top.shows(locale.ends_with("UTF-8") ? stats.queues[1].name : "\\xe6\\x97"))
        << locale;
  }
}

TEST_F(TopTest, TheSizeIsTheTerminalsWhateverTheEnvironmentSays) {
  const auto server = serve(made_up_stats(1, 100));
  TopProcess top = live_with({"LINES=5", "COLUMNS=10"});
  EXPECT_TRUE(top.shows("Queues by rate: 16 of 100") && top.shows("quit"));
}

TEST_F(TopTest, DrawsOnAnUnknownTerminalAsOnXtermAndSaysSo) {
  const auto server = serve(made_up_stats(1, 1));
  for (const std::string type : {"no-such-terminal", ""}) {
    TopProcess top = live_with({"TERM=" + type});
    ASSERT_TRUE(top.shows("TERM is '" + type + "'") && top.shows("set TERM"));
    ASSERT_TRUE(top.shows(screen_taken) && top.shows("queue-0"));
    top.type("q");
    EXPECT_EQ(top.wait(), 0);
    EXPECT_TRUE(gave_terminal_back(top));
  }
}

TEST_F(TopTest, PrintsOnePlainReportOnADumbTerminalAndSaysWhy) {
  const auto server = serve(made_up_stats(1, 1));
  TopProcess top = live_with({"TERM=dumb", "NO_COLOR="});
  EXPECT_EQ(top.wait(), 0);
  EXPECT_TRUE(mentions(top.output(), {"TERM is 'dumb'", "--once", "queue-0"}));
  EXPECT_EQ(top.output().find('\x1b'), std::string::npos);
}

TEST_F(TopTest, RestoresTheTerminalBeforeItReportsAnError) {
  path = folder.write("/file", "");
  TopProcess top = live();
  EXPECT_EQ(top.wait(), W_EXITCODE(1, 0));
  EXPECT_TRUE(gave_terminal_back(top) && top.shows("not a socket"));
}

TEST_F(TopTest, EndsWhenItsTerminalGoesAway) {
  const auto server = serve(made_up_stats(1, 1));
  TopProcess top = live();
  ASSERT_TRUE(top.shows("queue-0"));
  top.hang_up();
  EXPECT_EQ(top.wait(), 0);
}

TEST_F(TopTest, RestoresTheTerminalBeforeASignalEndsIt) {
  const auto server = serve(made_up_stats(1, 1));
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    TopProcess top = live();
    ASSERT_TRUE(top.shows("queue-0"));
    ASSERT_FALSE(top.terminal_is_usual());
    top.signal(signal);
    EXPECT_EQ(top.wait(), W_EXITCODE(0, signal));
    EXPECT_TRUE(gave_terminal_back(top)) << signal;
  }
}

TEST_F(TopTest, RestoresTheTerminalWhileSuspended) {
  const auto server = serve(made_up_stats(1, 1));
  TopProcess top = live();
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(top.shows(screen_taken) && top.shows("queue-0"));
    ASSERT_FALSE(top.terminal_is_usual());
    top.signal(SIGTSTP);
    ASSERT_EQ(top.wait(), W_STOPCODE(SIGTSTP));
    EXPECT_TRUE(gave_terminal_back(top));
    top.signal(SIGCONT);
  }
}

TEST_F(TopTest, WaitsForTheDaemonSaysWhenItGoesAndFollowsTheNext) {
  TopProcess top = live();
  EXPECT_TRUE(top.shows("there is no such socket"));
  auto server = serve(made_up_stats(1, 1));
  EXPECT_TRUE(top.shows("1 of 1"));
  server.reset();
  EXPECT_TRUE(top.shows("The daemon has gone") && top.shows("1 of 1"));
  server = serve(made_up_stats(1, 2));
  EXPECT_TRUE(top.shows("2 of 2"));
}

TEST_F(TopTest, QuitsWhileTheDaemonDoesNotAnswer) {
  const detail::Listener deaf(path);
  TopProcess top = live();
  ASSERT_TRUE(top.shows("quit"));
  top.type("q");
  EXPECT_EQ(top.wait(), 0);
}

}  // namespace
}  // namespace cqrt::test
