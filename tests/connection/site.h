#pragma once

#include <cqrt/connections.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/rig.h"

namespace cqrt::test {

/// An Operation that calls a function.
class Call final : public Operation {
 public:
  explicit Call(std::function<void(const ibv_wc&)> function) : function_(std::move(function)) {}

 private:
  void on_complete(const ibv_wc& completion) override { function_(completion); }

  std::function<void(const ibv_wc&)> function_;
};

struct Connection {
  Endpoint near;
  Endpoint far;
};

using Statuses = std::vector<ibv_wc_status>;

/// A runtime with shared queues, and registered words for their endpoints to move.
struct Site {
  explicit Site(RigOptions rig_options = {}, SharedQueuesOptions options = {});

  /// Fills in the calls that make and destroy a QP, unless they are set.
  [[nodiscard]] EndpointOptions complete(EndpointOptions options);
  Endpoint open(EndpointOptions options = {}) { return queues.open(complete(std::move(options))); }
  Connection connect(EndpointOptions near = {}, EndpointOptions far = {});
  [[nodiscard]] SharedReceives receives(unsigned buffers, unsigned size = 64) const {
    return {rig.device, pd.get(), {.buffers = buffers, .size = size, .name = "inbox"}};
  }

  [[nodiscard]] ibv_sge word(std::size_t index) const;
  /// Adds an operation to `calls`, whose completion goes to `results`.
  Call& recorded();
  // These post such an operation, and return what `post` does.
  /// Copies the word `from` to the word `to`.
  std::error_code write(const Endpoint& endpoint, std::size_t from, std::size_t to,
                        Endpoint::Deadline deadline = {});
  std::error_code send(const Endpoint& endpoint, std::size_t from,
                       Endpoint::Deadline deadline = {});
  std::error_code receive(const Endpoint& endpoint, std::size_t into,
                          Endpoint::Deadline deadline = {});
  /// `buffer` must outlive the result.
  [[nodiscard]] ibv_send_wr write_request(ibv_sge& buffer, std::size_t to) const;

  /// Waits for that many results, and returns the statuses of all.
  [[nodiscard]] Statuses statuses(std::size_t count) const;
  /// Whether the results came in the order in which their operations were made.
  [[nodiscard]] bool in_order() const;

  Rig rig;
  std::array<std::uint64_t, 256> words{};
  std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region;
  std::deque<Call> calls;
  Journal<ibv_wc> results;
  Journal<int> errors;
  std::atomic<unsigned> closed = 0;  ///< Endpoints.
  SharedQueues queues;
};

/// Runs `function` as a callback of the endpoint's queue, and waits until that has returned.
void inside(const Endpoint& endpoint, const std::function<void()>& function);

RigOptions like(std::string_view provider);
/// The plain device, which has the empty name, and each that it can imitate.
const std::vector<std::string>& every_provider();

}  // namespace cqrt::test
