#include "runtime/core/core_runner.h"

namespace cqrt::detail {

void CoreRunner::serve() {
  const ForkGuard& fork = set_.links.services->fork;
  if (fork.in_child()) return;  // A callback earlier in this turn has forked.
  Turn turn;
  for (auto left = run_queue().length(); run_queue().advance_within(left, turn);) {
    turn.begin(set_.activity);
    while (turn.has_more()) {
      turn.step(*this);
      if (fork.in_child()) return;
    }
  }
  set_.activity.timer.forget();  // A turn that made no call must not lend its wait to another.
  strands_.set(run_queue().length());
}

void CoreRunner::wake() noexcept {
  // Pairs with the exchange in deliver: either the core has yet to look, or this sends again.
  if (!woken_.exchange(true)) set_.reactor.mailbox().send(*this);
}

void CoreRunner::deliver() noexcept {
  woken_.exchange(false);
  called_ = true;
}

}  // namespace cqrt::detail
