#include "cli/soak/server/roll_call.h"

#include <atomic>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace cqrt::soak {
namespace {

struct EmptySend final : Operation {
  void on_complete(const ibv_wc& /*completion*/) override {}
};

}  // namespace

void call_the_roll(Server& server, std::chrono::milliseconds patience) {
  Stage& stage = server.stage;
  const unsigned buffers = server.receives.stats().buffers;
  std::vector<EmptySend> sends(buffers);
  std::vector<Message> messages;
  std::atomic<unsigned> arrived = 0;
  {
    const SharedQueues queues(stage.runtime, stage.adapter.device(), {.name = "roll call"});
    const Endpoint endpoint = queues.open(
        {.sends = 8,
         .shared_receives = std::exchange(server.receives, {}),
         .create_qp =
             [&](ibv_qp_init_attr& wanted) { return testing::create_qp(server.pd(), &wanted); },
         .destroy_qp = testing::destroy_qp,
         .on_message =
             [&, ticket = server.ticket()](const Endpoint&, Message message) {
               messages.push_back(std::move(message));
               if (++arrived == buffers) stage.notify();
             }});
    stage.adapter.connect(endpoint.qp(), endpoint.qp());
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    for (EmptySend& send : sends) (void)endpoint.post(send, request);  // A refusal shows below.
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (arrived < buffers && stage.wait_for_change(deadline)) {
    }
  }
  stage.wait_until([&] { return stage.settled(); });

  std::set<std::uint64_t> addresses;
  for (const Message& message : messages) addresses.insert(message.buffer().addr);
  stage.tally.add(Count::srq_roll_calls);
  if (addresses.size() == buffers) return;
  stage.violation(Count::leaked_buffers,
                  "only " + std::to_string(addresses.size()) + " of the SRQ's " +
                      std::to_string(buffers) + " buffers came back",
                  buffers - addresses.size());
}

}  // namespace cqrt::soak
