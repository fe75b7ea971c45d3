// How an episode gets its queues lent and moved. Its other steps are in episode.cc.

#include <algorithm>
#include <chrono>

#include "cli/soak/episode.h"

namespace cqrt::soak {
namespace {

/// Twice what earns one queue a loan. An episode that waited longer on a slow machine would leave
/// the run with few others.
constexpr unsigned fewest_batches = 32;
constexpr std::chrono::milliseconds time_for_a_loan{2};
/// A move takes several readings of the load, at 2 ms each. It also needs an idle core, which
/// another episode may have taken.
constexpr std::chrono::milliseconds time_for_a_move{20};

}  // namespace

/// Starts streams, and returns while they run, so that the next step meets a hot queue. It returns
/// as soon as a queue is lent or away, or when that has had its chance.
void Episode::heat() {
  if (!hot_ || !traffic_flows()) return;
  const bool to_move = dice_.one_in(2) && std::ranges::any_of(queues(), &CheckedQueue::can_move);
  stage_.heated = true;
  for (const auto& connection : connections()) connection->stream(dice_.size_up_to(window_));
  if (endpoints_ && dice_.one_in(2)) any_endpoint().write(dice_.size_up_to(256));
  const auto can_lend = [](const auto& queue) {
    return queue->pooled() && queue->has_handler() && !queue->parallel();
  };
  if (!to_move && std::ranges::none_of(queues(), can_lend)) return;

  const std::uint64_t enough = consumed_ + fewest_batches;
  const auto deadline = Pulse::Clock::now() + (to_move ? time_for_a_move : time_for_a_loan);
  await_completions([&] {
    if (queues_whereabouts().has(to_move ? Absence::away : Absence::pool_loan)) return true;
    return consumed_ >= enough && Pulse::Clock::now() >= deadline;
  });
}

/// The other steps of a teardown stop the traffic, and so would mostly end a loan before its close.
void Episode::close_lent_queues() {
  for (const auto& queue : queues()) {
    const auto end = dice_.pick({&CheckedQueue::close, &CheckedQueue::destroy});
    const bool spared = dice_.one_in(4);
    const Whereabouts met = queue->whereabouts();
    if (spared || !(met.has(Absence::pool_loan) || met.has(Absence::away))) continue;
    traffic_flows_ = false;
    (*queue.*end)();
  }
}

void Episode::cool() {
  stage_.heated = false;
  for (const auto& connection : connections()) connection->stream(0);
}

Whereabouts Episode::queues_whereabouts() const {
  Whereabouts all;
  for (const auto& queue : queues()) all = all | queue->whereabouts();
  return all;
}

}  // namespace cqrt::soak
