#pragma once

#include <cqrt/connections.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "cli/soak/dice.h"
#include "cli/soak/server/payload.h"
#include "cli/soak/server/side.h"

namespace cqrt::soak {

/// How an endpoint gets its messages.
enum class Reception : std::uint8_t {
  shared,      ///< `on_message`, from the SRQ.
  own,         ///< `on_message`, from receives of its own.
  operations,  ///< It posts its receives itself.
  deaf,        ///< It could, but does not.
};

/// An endpoint's receives, and the reference for them: each message arrives once, whole, in the
/// order of its lane and at the endpoint that it was sent to.
///
/// Thread: the queue's callbacks, but for `start` and `miss_deadline`.
class CheckedReceives {
 public:
  /// `sender` is the id of the partner. `answer` runs for some of the messages. Throws if the
  /// device refuses.
  CheckedReceives(Side& side, Reception reception, std::uint64_t sender,
                  std::function<void()> answer, Dice dice);

  /// Posts the first operations, before the QP is connected.
  void start();
  /// For one that is deaf: posts a receive that nothing is sent to. Only the first call counts.
  void miss_deadline(std::chrono::microseconds limit);
  void on_message(const Endpoint& from, Message message);

  [[nodiscard]] std::uint32_t arrived(Lane lane) const {
    return arrived_.at(static_cast<unsigned>(lane));
  }
  /// For when the stage has settled.
  void finish();

 private:
  struct Request final : Operation {
    void on_complete(const ibv_wc& completion) override { owner->complete(*this, completion); }

    CheckedReceives* owner = nullptr;
    std::atomic<bool> outstanding = false;
    Time deadline = Time::max();
    Payload buffer{};
  };

  void post(Request& request);
  void complete(Request& request, const ibv_wc& completion);
  void take(const ibv_wc& completion, std::span<const std::byte> bytes);

  Side& side_;
  const Reception reception_;
  const std::uint64_t sender_;
  const std::function<void()> answer_;
  Dice dice_;
  const bool keeps_;
  const std::chrono::microseconds toil_;  // For each message, so that its queue gets hot.
  std::array<std::atomic<std::uint32_t>, lane_count> arrived_{};
  std::array<Request, 8> requests_;  // Often more than the QP has room for.
  Region region_;
};

}  // namespace cqrt::soak
