#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "runtime/base/counter.h"
#include "runtime/base/mailbox.h"
#include "runtime/core/gaps.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

class PolledQueue;
struct QueueSet;

/// A queue's token while it travels with the queue's strand. Whoever has the strand's turn polls
/// the CQ and calls the handler. The borrower does only that: it gives the token back as soon as
/// anything else is called for, such as arming, pausing, or seeing to a fence or a fault.
///
/// Thread: the home core's until `begin`, which passes it on as a task. Then the borrower's, until
/// it comes back as a mail. The pushes of those two release, and their takes acquire.
class alignas(cache_line) Loan final : private StrandTask, private Source, private Mail {
 public:
  enum class Ending : std::uint8_t {
    idle,      ///< The CQ was empty for a whole spin window.
    declined,  ///< It was empty, and the borrower may not spin.
    needed,    ///< The home core must see to something.
  };

  /// What goes out, and what comes back.
  struct Contents {
    PollToken token;
    Gaps gaps;
    Ending ending = Ending::needed;
    int failed_poll = 0;  ///< The result of the last poll, if that was negative.
  };

  Loan(QueueSet& home, Loan* older) : older(older), home_(home) {}

  // For the home core.
  void begin(PolledQueue& lender, QueueState& queue, Contents contents);
  /// Has it come back before its next poll. Relaxed: what the core needs comes by the mail.
  void recall() { recalled_.store(true, std::memory_order_relaxed); }

  Loan* const older;  ///< The one that its core made before it.
  Loan* next = nullptr;
  Counter completions;  ///< Of every queue that it has carried.

 private:
  std::shared_ptr<void> run(Activity& activity) noexcept override;
  Draw draw(RunnerThread& thread, unsigned allowance) noexcept override;
  Draw draw_in_place(RunnerThread& thread, unsigned allowance) noexcept;
  void note_arrival(RunnerThread& thread);
  Draw on_fruitless_poll(RunnerThread& thread, int result);
  Draw give_back(Ending ending);
  void deliver() noexcept override;

  QueueSet& home_;
  PolledQueue* lender_ = nullptr;
  QueueState* queue_ = nullptr;  // It cannot close without its token.
  std::optional<Contents> contents_;
  BatchBuffer* buffer_ = nullptr;
  Time last_look_{};  // That found the CQ empty.
  std::atomic<bool> recalled_ = false;
};

}  // namespace cqrt::detail
