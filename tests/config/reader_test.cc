#include "runtime/config/reader.h"

#include <cqrt/config.h>
#include <cqrt/error.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <regex>

#include "affinity/cpu_list.h"
#include "affinity/host.h"
#include "affinity/kernel_files.h"
#include "runtime/config/duration.h"
#include "runtime/config/planner.h"
#include "runtime/config/schema.h"
#include "runtime/config/spelling.h"
#include "runtime/config/yaml_fields.h"
#include "tests/affinity/expect_text.h"
#include "tests/affinity/fake_root.h"
#include "tests/affinity/machines.h"
#include "tests/config/parser_properties.h"

namespace cqrt::detail {
namespace {

using namespace std::chrono_literals;
using test::mentions;
using test::refusal_of;
using test::repeat;
using Words = std::span<const std::string_view>;

const affinity::Topology& machine() {
  static const affinity::Topology found = test::from_xml(test::two_socket_xeon());
  return found;
}

std::string faults_of(const std::string& yaml, std::string_view section = {}) {
  return refusal_of([&] { read_config({"f.yaml", yaml}, section, &machine()); });
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST(ReaderTest, ReadsEveryKey) {
  const Config config = Config::parse(R"(
version: 1
device: mlx5_0
wait: event
max_spin: 1ms
budget: 8
ack_batch: 9
moderation: {count: 16, period: 20us}
log_level: error
stall_limit: 2s
stats_socket: /run/a b.sock
cores:
  - {group: a, cpus: 2-3, worker_cpus: [5, 4], pool: shared, wait: busy, max_spin: 0s}
  - {numa: 1, count: 2, workers: 3, budget: 4, ack_batch: 5, vector: 6, moderation: off}
  - {near: mlx5_1, workers: 0}
)");

  EXPECT_EQ(std::tie(config.device, config.wait, config.max_spin, config.budget, config.ack_batch),
            std::tuple("mlx5_0", WaitMode::event, 1ms, 8U, 9U));
  EXPECT_EQ(config.moderation, (Moderation{16, 20us}));
  EXPECT_EQ(std::tie(config.log_level, config.stall_limit, config.stats_socket),
            std::tuple(LogLevel::error, 2s, "/run/a b.sock"));
  const std::vector<CoreConfig> entries{
      {.group = "a",
       .cpus = {2, 3},
       .worker_cpus = {5, 4},
       .pool = PoolMode::shared,
       .wait = WaitMode::busy,
       .max_spin = 0s},
      {.numa = 1,
       .count = 2,
       .workers = 3,
       .budget = 4,
       .ack_batch = 5,
       .vector = 6,
       .moderation = Moderation{}},
      {.near = "mlx5_1", .workers = 0},
  };
  EXPECT_EQ(config.cores, entries);
}

TEST(ReaderTest, AnEmptyFileGivesTheDefaults) {
  for (const char* yaml : {"", "# nothing\n", "---\n", "{}", "cores:\nwait: ~\ndevice: ''\n"}) {
    EXPECT_EQ(make_plan(machine(), Config::parse(yaml)).cores, make_plan(machine(), {}).cores)
        << yaml;
  }
}

TEST(ReaderTest, OffAndSoftAreKeywordsInAnyCase) {
  const Config config = Config::parse("stall_limit: Off\nlog_level: false\ndevice: SOFT");

  EXPECT_EQ(std::tie(config.stall_limit, config.log_level, config.device),
            std::tuple(0s, LogLevel::off, "soft"));
}

TEST(ReaderTest, FilesAsPeopleTypeThemGiveThePlanOfTheCleanOne) {
  const std::string clean =
      "max_spin: 300us\nack_batch: 8\ncores:\n  - cpus: 2-3,8\n    wait: busy\n    workers: 1\n";
  std::string utf16 = "\xff\xfe";
  for (const char letter : replaced(clean, "us\nack", "\xb5s\r\nack")) utf16 += {letter, '\0'};
  const std::vector<std::string> variants{
      "\xef\xbb\xbf" + clean,
      utf16,
      replaced(clean, "\n", "\r\n"),
      replaced(clean, "\n", "\r"),
      "%YAML 1.2\n---\n" + clean + "...\n",
      "---\n" + clean + "---\n",
      "# it's [mine\n" + replaced(clean, "\n", " # \"why\n\t\n\t# more\n"),
      replaced(clean, ": ", ":\t"),
      replaced(replaced(clean, ": ", ":\u00a0"), "  ", "\u00a0\u00a0"),
      R"(
x-base: &base {wait: busy, workers: 7}
max_spin: 300us
ack_batch: 8
cores:
  - <<: *base
    cpus: 2-3,8
    workers: 1)",
      R"(
x-a: &a {wait: busy}
x-b: &b {wait: event, workers: 1}
<<: {max_spin: 300us, ack_batch: 8}
cores: [{<<: [*a, *b], cpus: 0x10c}])",
      "{max_spin: 300us, ack_batch: 8, cores: [{cpus: [2-3, 8], wait: busy, workers: 1}]}",
      replaced(R"({
  "$schema": "s", "max_spin":"300\u00b5s", "ack_batch":8.0,
  "cores":[
    {"cpus":[2,3,8],"wait":"busy","workers":1,"numa":null}
  ]
})",
               "  ", "\t"),
      "MAX-SPIN: 300US\nAck-Batch: 8\nCores:\n  - CPUs: 2-3,8\n    Wait: BUSY\n    WORKERS: 1\n",
      replaced(replaced(clean, ": 8", ": \"8\""), ": 1", ": '1'"),
      replaced(clean, "2-3,8", "2 - 3, 8"),
      replaced(clean, "300us", "300 \u00b5s"),
      replaced(clean, "300us", "300\u202f\u03bcs"),
      replaced(clean, "300us", "0.3ms"),
      "budget:\n" + clean + "    count:\n    group:\n",
  };

  const auto expected = make_plan(machine(), Config::parse(clean)).cores;
  ASSERT_EQ(expected.size(), 3U);
  for (const std::string& yaml : variants) {
    ASSERT_EQ(faults_of(yaml), "") << yaml;
    EXPECT_EQ(make_plan(machine(), Config::parse(yaml)).cores, expected) << yaml;
  }
}

TEST(ReaderTest, EachFaultNamesItsPlaceTheValueAndWhatWouldBeRight) {
  const std::vector<std::array<std::string, 3>> cases{
      {"budgt: 3", "1:1: unknown key 'budgt'", "did you mean 'budget'?"},
      {"cores:\n  - numa_node: 1", "2:5: unknown key 'numa_node'", "did you mean 'numa'?"},
      {"colour: red", "1:1: unknown key 'colour'", "the keys here are version, device"},
      {"workers: 2", "1:1: unknown key 'workers'", "in an entry under 'cores'"},
      {"cores: [{device: a}]", "1:10: unknown key 'device'", "at the top level"},
      {"cores: [{cpus: 2,8}]", "1:18: unknown key '8'", "needs quotes"},
      {"wait: busy\nWait: event", "2:1: key 'Wait' is repeated, with 'event'", "on line 1"},
      {"cores:\n\t- cpus: 1", "2:1: a tab is used as indentation", "spaces"},
      {"cores:\n  - cpus: 1\n  \twait: busy", "3:3: a tab is used as indentation", "spaces"},
      {"max_spin: 200", "1:11: max_spin is '200'", "needs a unit; write 200us"},
      {"max_spin: -1us", "1:11: max_spin is '-1us'", "from 0s to 10s"},
      {"max_spin: 1m", "1:11: max_spin is '1m'", "ms, s, min"},
      {"max_spin: 0,2ms", "1:11: max_spin is '0,2ms'", "0.2ms"},
      {"cores:\n  - cpus: 5-2", "2:11: cpus is '5-2'", "write 2-5"},
      {"cores:\n  - cpus: [1, 1]", "2:15: cpus is '1'", "CPU 1 is used twice"},
      {"cores:\n  - cpus: 1-2\n  - worker_cpus: 2", "3:18: worker_cpus is 2", "'cpus' on line 2"},
      {"cores:\n  - cpus: 31-32", "2:11: cpus is 31-32: CPU 32 is not", "allowed CPUs are 0-31"},
      {"cores:\n  - cpus: 0-4000000000", "2:11: cpus is '0-4000000000'", "from 0 to 8191"},
      {"cores: [{cpus: 1, count: 2}]", "1:26: 'count: 2' contradicts 'cpus: 1'", "either"},
      {"cores: [{cpus: 1, numa: 1}]", "1:25: 'numa: 1' contradicts 'cpus: 1'", "either"},
      {"cores: [{numa: 1, near: soft}]", "1:25: 'near: soft' contradicts 'numa: 1'", "keep one"},
      {"cores: [{workers: 1, worker_cpus: 3}]", "1:19: 'workers: 1' contradicts", "keep one"},
      {"cores: [{count: 2, worker_cpus: 3}]", "1:33: 'worker_cpus: 3' is too few", "pool: shared"},
      {"cores: [{count: 0}]", "1:17: count is '0'", "from 1 to 4096"},
      {"cores: [{workers: -1}]", "1:19: workers is '-1'", "from 0 to 1024"},
      {"budget: 4294967297", "1:9: budget is '4294967297'", "from 1 to 65536"},
      {"budget: [1]", "1:9: budget is a list", "whole number"},
      {"cores: [{numa: 2}]", "1:16: numa is 2", "nodes 0-1"},
      {"device: mlx5_9", "1:9: device is 'mlx5_9'", "mlx5_0 or mlx5_1"},
      {"version: 2", "1:10: version is '2'", "version: 1"},
      {"wait: spin", "1:7: wait is 'spin'", "adaptive, event or busy"},
      {"cores: 4", "1:8: cores is '4'",
       "[{count: 4}]' for that many cores, or 'cores: [{cpus: 4}]"},
      {"cores: 2-3", "1:8: cores is '2-3'", "[{cpus: \"2-3\"}]"},
      {"cores:\n  cpus: 1", "2:3: cores is a map", "'- '"},
      {"cores: [2]", "1:9: an entry under cores is '2'", "- cpus: 2-3"},
      {"moderation: {count: 2}", "1:13: moderation has only 'count'", "give both"},
      {"moderation: {count: 2, period: 1500ns}", "1:32: period is '1500ns'", "whole microseconds"},
      {"wait:busy", "1:1: the config is 'wait:busy'", "'wait: adaptive'"},
      {"wait: busy\n---\nwait: event", "3:1: a second YAML document", "remove"},
      {"device: \"soft\nwait: busy", "1:9: this \" is never closed", "add"},
      {"wait: busy\n  budget: 1", "2:9: this is not valid YAML", "'budget: 1'"},
      {",", "1:1: this is not valid YAML", "a key"},
      {"```yaml\nwait: busy\n```", "1:1: this is a Markdown fence", "delete"},
      {"cores: &a [*a]", "1:12: this alias is inside", "move it out"},
      {R"(wait: "\e[2J")", "1:7: wait is '\\x1b[2J'", "adaptive"},
  };
  for (const auto& [yaml, place, cure] : cases) {
    const std::string faults = faults_of(yaml);
    EXPECT_TRUE(mentions(faults, {"f.yaml:" + place, cure})) << yaml;
    EXPECT_EQ(faults.find('\n'), std::string::npos) << "one fault, one line:\n" << faults;
  }
}

TEST(ReaderTest, ReportsAllOfAFilesFaultsAtOnceAndInOrder) {
  const std::string faults = refusal_of([] {
    Config::parse("cores:\n\t- cpus: 8000\n  - count: 0\nbudgt: 1\nmax_spin: 5\nmax_spin: 6us");
  });

  std::string lines;
  for (const std::string_view fault : affinity::split(faults, '\n')) {
    lines += affinity::split(fault, ':').at(1);
  }
  EXPECT_EQ(lines, "223456") << faults;
}

TEST(ReaderTest, ACpuThatIsMissingAtStartUpIsRefusedWithItsLine) {
  Config config = Config::parse("cores:\n  - cpus: 8000");
  const auto plan = [&] { make_plan(machine(), config); };
  EXPECT_TRUE(mentions(refusal_of(plan), {"config:2:11: cpus is 8000"}));

  config.cores[0].cpus = {7000};
  EXPECT_TRUE(mentions(refusal_of(plan), {"config: cores[0]: cpus is 7000"}));
}

TEST(ReaderTest, ReadsOneSectionOfTheDaemonsOwnFile) {
  const std::string daemon =
      "name: a\nName: b\nmotd: some [text\n  'tis long\nscript: |\n  \tif [ \"x\n"
      "spin: &spin 7us\ncqrt:\n  max_spin: *spin\n";

  EXPECT_EQ(Config::parse(daemon, "cqrt").max_spin, 7us);
  EXPECT_TRUE(mentions(faults_of(daemon + "  wait: no", "cqrt"), {"f.yaml:10:9: wait is 'no'"}));
  EXPECT_TRUE(mentions(faults_of(daemon + "cqrt:", "cqrt"), {"10:1: key 'cqrt' is repeated"}));
  EXPECT_TRUE(mentions(faults_of(daemon, "rdma"), {"no section 'rdma'", "spin and cqrt"}));
}

TEST(ReaderTest, AFileThatCannotBeReadIsNamedWithTheReason) {
  const test::FakeRoot root;

  EXPECT_TRUE(mentions(refusal_of([&] { Config::load(root.path() + "/none.yaml"); }),
                       {"none.yaml", "No such file"}));
  EXPECT_TRUE(mentions(refusal_of([&] { Config::load(root.path()); }), {"Is a directory"}));
  EXPECT_TRUE(mentions(refusal_of([] { Config::load("/dev/zero"); }), {"larger than 1 MiB"}));
}

TEST(ReaderTest, ReadsCpuListsAsTheKernelWritesThemInBlockAndFlowStyle) {
  const auto cpus = [](const std::string& cores) {
    return affinity::format_cpu_list(
        read_config({"f", "cores:\n- " + cores}, {}, &machine()).cores.at(0).cpus);
  };

  for (const char* entry :
       {"cpus: 00000000,00000030", "cpus: 00000030", "cpus: [00000030]", "{cpus: '0,00000030'}"}) {
    EXPECT_EQ(cpus(entry), "4-5") << entry;
  }
  for (const char* entry : {"cpus: 24-N:2/4", "{cpus: 24-N:2/4}", "cpus: [24, 25-N:1/4, 28]"}) {
    EXPECT_EQ(cpus(entry), "24-25,28-29") << entry;
  }
  EXPECT_EQ(cpus("cpus: N"), "31");
}

TEST(ReaderTest, RefusesACpuListThatYamlHasSplitOrRewritten) {
  EXPECT_TRUE(mentions(faults_of("cores: [{cpus: [1,00000030]}]"), {"whole mask in quotes"}));
  EXPECT_TRUE(mentions(faults_of("cores: [{cpus: false}]"), {"write 'N' in quotes"}));
  for (const std::string list : {"1,000000f0", "1,4-15:2/4", "1,N"}) {
    EXPECT_TRUE(mentions(faults_of("cores: [{cpus: " + list + "}]"), {"needs quotes"})) << list;
  }
}

TEST(ReaderTest, WithNoMachineNIsThisOnesLastCpuAndTheRestIsStillNotChecked) {
  const Config config = Config::parse("{device: none0, cores: [{cpus: 8000, worker_cpus: N}]}");

  EXPECT_EQ(config.cores.at(0).worker_cpus, std::vector{affinity::read_host().cpus.back().id});
}

TEST(ReaderTest, TheLimitsOfSizeAndDepthAreExact) {
  EXPECT_EQ(faults_of(std::string(schema::max_file_bytes, '#')), "");
  EXPECT_TRUE(mentions(faults_of(std::string(schema::max_file_bytes + 1, '#')), {"1 MiB"}));
  EXPECT_EQ(faults_of("x-a: " + repeat("[", 31) + repeat("]", 31)), "");
  EXPECT_TRUE(mentions(faults_of("x-a: " + repeat("[", 32) + repeat("]", 32)), {"deeper than 32"}));
}

TEST(ReaderTest, RefusesAFileThatWouldBlowUp) {
  std::string laughs = "x-0: &a0 [1, 1]\n";
  std::string tower = "x-0: &a0 [1]\n";
  for (int level = 1; level < 60; ++level) {
    const std::string head = replaced("x-N: &aN [", "N", std::to_string(level));
    const std::string below = "*a" + std::to_string(level - 1);
    laughs.append(head).append(below).append(", ").append(below).append("]\n");
    tower.append(head).append(below).append("]\n");
  }

  EXPECT_TRUE(mentions(faults_of(laughs), {"more than 50000 values"}));
  EXPECT_TRUE(mentions(faults_of(tower), {"deeper than 32"}));
  EXPECT_TRUE(mentions(faults_of(std::string(1'000'000, '[')), {"1:33:", "deeper than 32"}));
  EXPECT_TRUE(mentions(faults_of("? " + std::string(1'000'000, '[')), {"more than 50000 values"}));
  EXPECT_TRUE(mentions(faults_of("? " + std::string(1'000'000, '[')), {"1:34:", "deeper than 32"}));
  EXPECT_TRUE(mentions(faults_of(repeat("- ", 1000)), {"deeper than 32"}));
  EXPECT_TRUE(mentions(faults_of('[' + repeat("1,", 60'000)), {"more than 50000 values"}));
  EXPECT_TRUE(mentions(faults_of("cores:\n" + repeat("- cpus: 0-8191\n", 500)), {"most is 8192"}));
  EXPECT_TRUE(mentions(faults_of("cores:\n" + repeat("- 1\n", 500)), {"there are more faults"}));
}

TEST(ReaderTest, AMangledFileIsPlannedOrRefusedWithAnError) {
  const std::string sample = affinity::read_text("configs/storage-server.yaml");
  ASSERT_FALSE(sample.empty());
  constexpr std::string_view marks = "[]{},:-&*!|>'\"#%?\\ \t\n09\xff";
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string yaml = sample;
    for (int edit = 0; edit < 3; ++edit) {
      const std::size_t at = random() % yaml.size();
      const std::size_t length = random() % 3;
      yaml.replace(at, length, 1, marks[random() % marks.size()]);
    }
    try {
      EXPECT_FALSE(make_plan(machine(), read_config({"f", yaml}, {}, nullptr)).cores.empty());
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), std::errc::invalid_argument) << yaml;
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 300);
}

TEST(DurationTest, IsExactUpToTheLargestCount) {
  EXPECT_EQ(parse_duration("0.000000001s").value, 1ns);
  EXPECT_EQ(parse_duration("1.500000000000000000000min").value, 90s);
  EXPECT_EQ(parse_duration("9223372036854775807ns").value, std::chrono::nanoseconds::max());
  EXPECT_TRUE(mentions(parse_duration("9223372036854775808ns").fault, {"too long"}));
  EXPECT_TRUE(mentions(parse_duration("0.5ns").fault, {"finer than a nanosecond"}));
}

TEST(ParserPropertyTest, CpuListsAndDurationsAreSoundOnRandomText) {
  const std::vector<std::string> pieces{"0", "1",       "7", "8191", "4294967296", "-",  ",",
                                        ":", " ",       ".", "0x",   "f",          "us", "ms",
                                        "h", "\u00b5s", "N", "/",    "0000003f"};
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (auto count = random() % 7; count > 0; --count) text += pieces[random() % pieces.size()];
    ASSERT_EQ(test::broken_parser_property(text), "") << text;
  }
}

/// One map of the format, as the JSON Schema and the manual describe it.
struct Level {
  Words keys;
  std::string definition;  // Empty at the top.
  std::string heading;
  std::string before;  // What goes around "key: value" to make a file.
  std::string after;
};

class FormatTest : public ::testing::Test {
 protected:
  static const YamlNode* member(const YamlNode* map, std::string_view name) {
    Faults ignored;
    for (const auto [key, value] : fields_of(*map, ignored)) {
      if (key->text == name) return value;
    }
    return nullptr;
  }

  [[nodiscard]] const YamlNode* definition(std::string_view name) const {
    return name.empty() ? json.get() : member(member(json.get(), "definitions"), name);
  }

  [[nodiscard]] const YamlNode* property(const Level& level, std::string_view key) const {
    const YamlNode* found = member(member(definition(level.definition), "properties"), key);
    const YamlNode* reference = member(found, "$ref");
    return reference == nullptr ? found : definition(affinity::split(reference->text, '/').back());
  }

  static std::string file(const Level& level, std::string_view key, std::string_view value) {
    return level.before + std::string(key) + ": " + std::string(value) + level.after;
  }

  static bool accepts(const Level& level, std::string_view key, std::string_view value) {
    return refusal_of([&] { read_config({"f", file(level, key, value)}, {}, nullptr); }).empty();
  }

  /// The cells of the key's row in the manual: key, default, range, meaning.
  [[nodiscard]] std::vector<std::string> row(const Level& level, std::string_view key) const {
    const std::size_t start = manual.find("## " + level.heading);
    const std::string section = manual.substr(start, manual.find("\n## ", start) - start);
    const std::size_t at = section.find("\n| `" + std::string(key) + "` |");
    std::vector<std::string> cells;
    if (at == std::string::npos) return cells;
    const auto lines = affinity::split(std::string_view(section).substr(at), '\n');
    for (const std::string_view cell : affinity::split(lines[0], '|')) {
      cells.emplace_back(trim(cell));
    }
    return cells;
  }

  void expect_same_numbers(const Level& level, std::string_view key) const {
    const YamlNode* lowest = member(property(level, key), "minimum");
    const YamlNode* highest = member(property(level, key), "maximum");
    if (lowest == nullptr) return;
    EXPECT_TRUE(accepts(level, key, lowest->text) && accepts(level, key, highest->text));
    EXPECT_FALSE(accepts(level, key, std::to_string(std::stoi(lowest->text) - 1)));
    EXPECT_FALSE(accepts(level, key, std::to_string(std::stoi(highest->text) + 1)));
    EXPECT_EQ(row(level, key).at(2),
              lowest->text + (lowest->text == highest->text ? "" : " to " + highest->text));
  }

  void expect_same_keywords(const Level& level, std::string_view key) const {
    const YamlNode* keywords = member(property(level, key), "enum");
    if (keywords == nullptr) return;
    std::vector<std::string_view> words;
    for (const auto& word : keywords->children) words.emplace_back(word->text);
    EXPECT_TRUE(
        faults_of(file(level, key, "nonsense")).ends_with("use " + list_words(words, "or")));
    EXPECT_EQ(row(level, key).at(2), list_words(words, "or"));
  }

  Faults faults;
  const std::shared_ptr<const YamlNode> json =
      parse_yaml(affinity::read_text("configs/cqrt.schema.json"), faults);
  const std::string manual = affinity::read_text("docs/configuration.md");
  const std::vector<Level> levels{
      {schema::top_keys, "", "Top-level keys", "", ""},
      {schema::entry_keys, "entry", "Keys of an entry", "cores: [{", "}]"},
      {schema::moderation_keys, "moderation_settings", "Keys of `moderation`",
       "moderation: {<<: {count: 1, period: 1us}, ", "}"},
  };
};

TEST_F(FormatTest, TheJsonSchemaAndTheManualHaveTheParsersKeysRangesAndKeywords) {
  for (const Level& level : levels) {
    EXPECT_EQ(member(definition(level.definition), "properties")->children.size(),
              2 * level.keys.size());
    for (const std::string_view key : level.keys) {
      SCOPED_TRACE(level.heading + ": " + std::string(key));
      ASSERT_NE(member(member(definition(level.definition), "properties"), key), nullptr);
      ASSERT_EQ(row(level, key).size(), 4U);
      expect_same_numbers(level, key);
      expect_same_keywords(level, key);
    }
  }
}

TEST_F(FormatTest, TheDefaultsInTheJsonSchemaAndTheManualAreTheRealOnes) {
  std::string yaml;
  for (const std::string_view key : schema::top_keys) {
    if (const YamlNode* value = member(property(levels[0], key), "default")) {
      EXPECT_EQ(row(levels[0], key).at(1), value->text);
      yaml += file(levels[0], key, value->text) + '\n';
    }
  }
  const Config stated = Config::parse(yaml);

  EXPECT_TRUE(mentions(yaml, {"wait", "max_spin", "budget", "log_level", "stall_limit"}));
  EXPECT_EQ(make_plan(machine(), stated).cores, make_plan(machine(), {}).cores);
  EXPECT_EQ(stated.log_level, Config{}.log_level);
  EXPECT_EQ(stated.stall_limit, Config{}.stall_limit);
  EXPECT_EQ(stated.slow_limit, Config{}.slow_limit);
}

TEST_F(FormatTest, TheJsonSchemasExamplesOfCpuListsFitItsPatternAndAreRead) {
  const YamlNode* list = definition("cpu_range");
  const std::regex pattern(member(list, "pattern")->text);

  for (const auto& example : member(list, "examples")->children) {
    EXPECT_TRUE(std::regex_match(example->text, pattern)) << example->text;
    EXPECT_EQ(faults_of("cores: [{cpus: '" + example->text + "'}]"), "");
  }
  EXPECT_FALSE(std::regex_match("0-15/4", pattern));
}

TEST_F(FormatTest, TheManualGivesTheRangeOfEachDuration) {
  const auto text = [](schema::DurationRange range) {
    return format_duration(range.lowest) + " to " + format_duration(range.highest);
  };

  EXPECT_EQ(row(levels[0], "max_spin").at(2), text(schema::max_spin));
  EXPECT_EQ(row(levels[1], "max_spin").at(2), text(schema::max_spin));
  EXPECT_EQ(row(levels[0], "stall_limit").at(2), text(schema::stall_limit));
  EXPECT_EQ(row(levels[0], "slow_limit").at(2), text(schema::slow_limit));
  EXPECT_EQ(row(levels[2], "period").at(2), text(schema::moderation_period));
}

}  // namespace
}  // namespace cqrt::detail
