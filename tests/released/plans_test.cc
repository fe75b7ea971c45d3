// The sample configs of release 0.1.0 still put every thread where they put it then.

#include <cqrt/config.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "affinity/discovery.h"
#include "runtime/config/planner.h"

namespace cqrt {
namespace {

using Plans = std::vector<std::string>;

/// For each of five machines, each core's CPU with its workers' in brackets: "1[2,3] 4".
Plans plans_of(const std::string& file) {
  const Config config = Config::load("tests/released/0.1.0/configs/" + file);
  Plans plans;
  for (const char* machine :
       {"package:2 numa:1 l3:1 core:8 pu:2", "package:1 l3:1 core:4 pu:2",
        "package:2 numa:1 l3:1 core:6 pu:1", "package:2 numa:2 l3:2 core:2 pu:2",
        "package:1 l3:1 numa:2 core:8 pu:1"}) {
    std::string& text = plans.emplace_back();
    for (const auto& core : detail::make_plan(affinity::describe_machine(machine), config).cores) {
      text += (text.empty() ? "" : " ") + std::to_string(core.cpu);
      std::string workers;
      for (const unsigned cpu : core.workers) {
        workers += (workers.empty() ? '[' : ',') + std::to_string(cpu);
      }
      if (!workers.empty()) text += workers + ']';
    }
  }
  return plans;
}

TEST(ReleasedPlanTest, TheLaptopKeepsItsCpus) {
  EXPECT_EQ(plans_of("laptop.yaml"), (Plans{"2[4]", "2[4]", "1[2]", "4[6]", "1[2]"}));
}

TEST(ReleasedPlanTest, TheMpiRankKeepsItsCpus) {
  EXPECT_EQ(plans_of("mpi-rank.yaml"), (Plans{"2", "2", "1", "2", "1"}));
}

// The last two plans are corrections: 0.1.0 split pools across nodes, though each fits on one.
TEST(ReleasedPlanTest, TheStorageServerKeepsItsCpus) {
  EXPECT_EQ(plans_of("storage-server.yaml"),
            (Plans{"2 4[8,12,10,14] 6[8,12,10,14] 16[20,24,22,26] 18[20,24,22,26]",
                   "2 4[5,0,7,7] 6[5,0,7,7] 1[5,5,0,7] 3[5,5,0,7]",
                   "1 2[4,5,8,9] 6[4,5,8,9] 7[10,11,0,4] 3[10,11,0,4]",
                   "16 2[1,3,6,5] 4[1,3,6,5] 8[10,9,14,13] 12[10,9,14,13]",
                   "1 2[4,6,5,7] 3[4,6,5,7] 8[10,12,11,13] 9[10,12,11,13]"}));
}

TEST(ReleasedPlanTest, ThePodKeepsItsCpus) {
  EXPECT_EQ(plans_of("kubernetes-pod.yaml"),
            // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one plan takes several lines.
            (Plans{"1[0] 2[3] 4[5] 6[7] 8[9] 10[11] 12[13] 14[15] 16[17] 18[19] 20[21] "
                   "22[23] 24[25] 26[27] 28[29] 30[31]",
                   "1[0] 2[3] 4[5] 6[7]", "0 1 2 3 4 5 6 7 8 9 10 11",
                   "1[0] 2[3] 4[5] 6[7] 8[9] 10[11] 12[13] 14[15] 16[17] 18[19] 20[21] 22[23] "
                   "24[25] 26[27] 28[29] 30[31]",
                   "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15"}));
}

}  // namespace
}  // namespace cqrt
