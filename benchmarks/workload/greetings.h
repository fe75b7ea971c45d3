#pragma once

#include <cqrt/connections.h>

#include <cstdint>
#include <vector>

#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// Single messages between cqrt's endpoints. Each has two numbers in the sequence check: one for
/// the completion of its send, and the next for its arrival.
///
/// Thread: `send` on one thread, and all the endpoints' callbacks on one other. Lifetime: the
/// endpoints must have closed before it is destroyed.
class Greetings final : public Flow {
 public:
  /// Drain the flow each time that so many have been sent.
  static constexpr unsigned most_in_flight = 512;
  static constexpr unsigned inline_bytes = sizeof(std::uint64_t);

  Greetings() : Flow(2 * most_in_flight), sends_(most_in_flight) {}

  void send(const cqrt::Endpoint& from);
  /// For `on_message`.
  void receive(const Message& message);

  /// Never called, since cqrt gives each completion to its request or endpoint.
  void handle(Completions /*completions*/) override {}

 private:
  struct Send final : Operation {
    void on_complete(const ibv_wc& completion) override { flow->settle(arrival - 1, completion); }

    Greetings* flow = nullptr;
    std::uint64_t arrival = 0;  ///< The number, which is also the message.
  };

  void settle(std::uint64_t number, const ibv_wc& completion);

  std::vector<Send> sends_;
};

}  // namespace cqrt::bench
