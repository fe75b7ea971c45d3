// The end of an episode. Its other steps are in episode.cc.

#include <algorithm>
#include <utility>

#include "cli/soak/episode.h"

namespace cqrt::soak {

void Episode::tear_down() {
  // Otherwise the reports race with the closes, and can only be checked for repeats.
  const bool patiently = !dice_.one_in(4);
  if (patiently) await_lasting_faults();
  heat();

  setting_.pulse.beat("in a call of the teardown");
  for (std::vector<Action> steps = teardown_steps(); !steps.empty(); steps.pop_back()) {
    std::swap(steps[dice_.below(steps.size())], steps.back());
    steps.back()();
  }
  for (const auto& queue : queues()) queue->run_planted();
  if (crowd_) crowd_->finish(setting_.pulse);

  await("waiting for a callback that closes a queue", [this] {
    return std::ranges::all_of(queues(),
                               [](const auto& queue) { return !!queue->history.closing; });
  });
  // Leases are kept from here, since a close must not wait for them.
  setting_.pulse.beat("waiting for on_closed, or for a retire, release, fence or post callback");
  stage_.wait_until([this] { return stage_.settled(); });
  if (endpoints_) close_endpoints(patiently);
  finish();
}

/// Returns what is left to do, in any order.
std::vector<Action> Episode::teardown_steps() {
  // Only an orderly teardown promises every completion, so most are.
  const bool orderly = !dice_.one_in(3) || !setting_.may_refuse_destroys;
  if (!orderly && hot_) close_lent_queues();
  std::vector<Action> steps;
  for (unsigned index = 0; index < connection_count_; ++index) {
    if (orderly) {
      end_connection(index, /*at_once=*/true, [] {});
    } else {
      steps.emplace_back([this, index] {
        traffic_flows_ = false;
        end_connection(index, /*at_once=*/false, [&queue = any_queue()] { queue.close(); });
      });
    }
  }
  if (!setting_.may_refuse_destroys) {
    // An earlier step may have left the end of a QP to a callback.
    for (const auto& queue : queues()) queue->run_planted();
    for (const auto& queue : queues()) {
      await("waiting for QPs to end", [&] { return queue->history.unguarded_qps == 0; });
    }
  }
  for (const auto& queue : queues()) {
    for (unsigned times = 1 + dice_.below(2); times != 0; --times) {
      const bool destroys = dice_.one_in(orderly ? 16 : 3) && setting_.may_refuse_destroys;
      const auto end = destroys ? &CheckedQueue::destroy : &CheckedQueue::close;
      steps.emplace_back([this, end, &queue] {
        run_somewhere([end, &target = *queue] { (target.*end)(); });
        traffic_flows_ = false;
      });
    }
  }
  return steps;
}

/// Makes the last checks, and lifts the faults that could still strike.
void Episode::finish() {
  setting_.pulse.beat("waiting for a closed queue to wake its waiters");
  for (const auto& queue : queues()) {
    queue->finish();
    if (queue->errors.heard_overrun() && !queue->errors.overran) stage_.note(Fault::overrun);
  }
  for (const auto& connection : connections()) connection->finish();
  if (const EventForwarder* const forwarder = stage_.adapter.forwarder()) {
    if (forwarder->has_held_an_event()) stage_.note(Fault::late_events);
  }
  if (setting_.plan.needs_own_device()) {
    stage_.adapter.soft()->before_arming({});
    stage_.adapter.soft()->fail_call(0, 0);
  }
}

}  // namespace cqrt::soak
