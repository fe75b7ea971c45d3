// Has the suites that it is linked with read their queues through `on_entries`. Their handlers run
// while the poll is open, on what the entries have said.

#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/queue/queue_state.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

ibv_wc copy_of(const Entry& entry) {
  ibv_wc copy{};
  copy.wr_id = entry.wr_id();
  copy.status = entry.status();
  copy.qp_num = entry.qp_num();
  if (copy.status != IBV_WC_SUCCESS) return copy;
  copy.opcode = entry.opcode();
  copy.byte_len = entry.byte_len();
  return copy;
}

void read_as_entries(QueueOptions& options) {
  if (!options.on_completions) return;
  options.on_entries = [handler = std::exchange(options.on_completions, nullptr)](Entries entries) {
    const auto buffer = std::make_unique<detail::BatchBuffer>();
    buffer->consumer = &detail::Access::state(entries.queue())->consumer;
    unsigned count = 0;
    for (const Entry& entry : entries) buffer->entries.at(count++) = copy_of(entry);
    handler(detail::Access::make<Batch>(buffer->entries.data(), count));
  };
}

/// These need a Lease or a resize from another thread, which entries do not have.
constexpr std::string_view left_out =
    "*AfterTheResizesThatRaceWithIt*:*WithAQueueAndALease*:*WithoutWaitingForHeldLeases*:"
    "*TheLimitDoesNotRunWhileTheQueueIsPaused:*DoNotOverrunTheCqOfAPausedQueue:"
    "RetirementsThatWaitForTheHost.*";

TEST(AgainWithEntries, TheQueuesAreReadInPlaceWhereTheDeviceAllows) {
  const Rig rig;
  const char* const expected = std::getenv("CQRT_TEST_IN_PLACE");  // NOLINT(concurrency-mt-unsafe)
  if (!rig.soft && expected == nullptr) GTEST_SKIP() << "needs CQRT_TEST_IN_PLACE";
  EXPECT_EQ(rig.queue({.on_completions = [](Batch) {}}).in_place(),
            rig.soft || std::string_view(expected) == "yes");
}

}  // namespace
}  // namespace cqrt::test

// GoogleTest's flags are not ready before `main`.
int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  cqrt::test::Rig::adapt_queues = cqrt::test::read_as_entries;
  std::string filter = GTEST_FLAG_GET(filter);
  filter += filter.find('-') == std::string::npos ? '-' : ':';
  GTEST_FLAG_SET(filter, filter.append(cqrt::test::left_out));
  return RUN_ALL_TESTS();
}
