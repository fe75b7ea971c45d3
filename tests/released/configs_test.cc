// The sample configs of release 0.1.0 still mean what they meant then, in every field.

#include <cqrt/config.h>
#include <gtest/gtest.h>

#include <chrono>
#include <string>

namespace cqrt {
namespace {

using namespace std::chrono_literals;

// The defaults of that release, since a file that leaves a key out relies on them.
Config released_defaults() {
  return {.wait = WaitMode::adaptive,
          .max_spin = 200us,
          .budget = 64,
          .ack_batch = 64,
          .log_level = LogLevel::info,
          .all_cores = false,
          .stall_limit = 1s};
}

void expect_config(const std::string& name, const Config& expected) {
  const Config config = Config::load("tests/released/0.1.0/configs/" + name);
  EXPECT_EQ(config.device, expected.device);
  EXPECT_EQ(config.wait, expected.wait);
  EXPECT_EQ(config.max_spin, expected.max_spin);
  EXPECT_EQ(config.budget, expected.budget);
  EXPECT_EQ(config.ack_batch, expected.ack_batch);
  EXPECT_EQ(config.log_level, expected.log_level);
  EXPECT_EQ(config.cores, expected.cores);
  EXPECT_EQ(config.all_cores, expected.all_cores);
  EXPECT_EQ(config.moderation, expected.moderation);
  EXPECT_EQ(config.stall_limit, expected.stall_limit);
  EXPECT_EQ(config.stats_socket, expected.stats_socket);
}

TEST(ReleasedConfigTest, ThePodTakesAllCoresAndSpinsBriefly) {
  Config expected = released_defaults();
  expected.max_spin = 50us;
  expected.all_cores = true;
  expect_config("kubernetes-pod.yaml", expected);
}

TEST(ReleasedConfigTest, TheLaptopHasOneCoreAndOneWorkerThatNeverSpin) {
  Config expected = released_defaults();
  expected.device = "soft";
  expected.wait = WaitMode::event;
  expected.log_level = LogLevel::debug;
  expected.cores = {{.count = 1, .workers = 1}};
  expect_config("laptop.yaml", expected);
}

TEST(ReleasedConfigTest, TheMpiRankHasOneBusyCore) {
  Config expected = released_defaults();
  expected.device = "mlx5_0";
  expected.log_level = LogLevel::warning;
  expected.cores = {{.group = "progress", .count = 1, .wait = WaitMode::busy}};
  expect_config("mpi-rank.yaml", expected);
}

TEST(ReleasedConfigTest, TheStorageServerHasThreeGroupsNearItsAdapters) {
  const auto data = [](const char* group, const char* adapter) {
    return CoreConfig{.group = group,
                      .near = adapter,
                      .count = 2,
                      .workers = 2,
                      .pool = PoolMode::shared,
                      .moderation = Moderation{.count = 16, .period = 20us}};
  };
  Config expected = released_defaults();
  expected.cores = {{.group = "metadata", .near = "mlx5_0", .wait = WaitMode::busy, .budget = 16},
                    data("data0", "mlx5_0"),
                    data("data1", "mlx5_1")};
  expect_config("storage-server.yaml", expected);
}

}  // namespace
}  // namespace cqrt
