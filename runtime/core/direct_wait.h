#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/core/bells.h"
#include "runtime/core/queue_set.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

/// The loan of a direct wait object to its waiters. The core leaves the token here whenever it has
/// nothing to see to. A waiter takes it for one call of `wait`, and with it polls, arms, and reads
/// the events of the CQ's own channel. While the core has it, the queue is an ordinary wait object.
///
/// Thread: the token and `armed_` belong to whoever `place_` names. Its changes are seq_cst, and
/// pass them on.
class DirectWait final : public WaitList::Direct {
 public:
  struct Returned {
    PollToken token;
    int failed_poll;  ///< The result of the last poll, if that was negative.
  };

  DirectWait(QueueState& queue, QueueSet& home) : queue_(queue), home_(home) {}

  // For the home core.
  /// False from a waiter's failure to use the channel until `note_event`.
  [[nodiscard]] bool works() const { return !failed_; }
  /// The core has read an event of the channel.
  void note_event() { failed_ = false; }
  void lend(PollToken token, bool armed);
  /// Empty if a waiter has the token. That waiter then notifies the core, which must ask again.
  std::optional<Returned> recall();
  /// When the queue has been polled for the last time.
  void close() { bell_.reset(); }

 private:
  enum class Place : std::uint8_t { core, shelf, waiter, recalled, returned };

  bool take_token() noexcept override;
  std::size_t poll(std::span<ibv_wc> out, Time deadline) noexcept override;
  void put_token_back() noexcept override;
  std::size_t admit(std::span<ibv_wc> entries);
  bool sleep(Time deadline);
  bool renew_bell();

  QueueState& queue_;
  QueueSet& home_;
  std::atomic<Place> place_ = Place::core;
  std::optional<PollToken> token_;
  bool armed_ = false;
  bool failed_ = false;
  int failed_poll_ = 0;
  std::uint64_t batches_ = 0;
  std::mutex bell_mutex_;  // For the waiter to change the bell, and for the core to ring it.
  std::shared_ptr<Bell> bell_;
};

}  // namespace cqrt::detail
