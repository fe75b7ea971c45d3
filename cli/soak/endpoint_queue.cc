#include "cli/soak/endpoint_queue.h"

#include <algorithm>
#include <string>
#include <utility>

namespace cqrt::soak {
namespace {

constexpr unsigned most_endpoints = 8;

}  // namespace

EndpointQueue::EndpointQueue(const std::shared_ptr<Stage>& stage, Dice dice)
    : errors(*stage), stage_(*stage), shared_stage_(stage), dice_(dice.roll()) {
  queue_ =
      OperationQueue(stage_.runtime, stage_.adapter.device(),
                     {.name = "the endpoints' queue",
                      // With room for markers that a hung adapter returns after they were given up.
                      .depth = most_endpoints * (CheckedEndpoint::most_outstanding + 2),
                      .dispatch = dice.pick({Dispatch::pool, Dispatch::core, Dispatch::parallel}),
                      .core = stage_.choose_core(Dice(dice.roll())),
                      .on_error = [this, stage](const Error& error) { on_error(error); },
                      .on_closed = [this, stage](std::error_code error) { on_closed(error); },
                      .movable = dice.one_in(2)});
}

bool EndpointQueue::ends_endpoints() const {
  return closing_ || errors.may_overrun || stage_.killed;
}

void EndpointQueue::add_endpoint() {
  const std::lock_guard lock(mutex_);
  if (endpoints_.size() == most_endpoints) return;
  CheckedEndpoint::Home home{.queue = queue_,
                             .ends_endpoints = [this] { return ends_endpoints(); },
                             .on_closed = [this] { reconnect(); }};
  endpoints_.push_back(std::make_unique<CheckedEndpoint>(shared_stage_.lock(), std::move(home),
                                                         endpoints_.size(), Dice(dice_.roll())));
}

void EndpointQueue::reconnect() {
  if (ends_endpoints()) return;
  try {
    add_endpoint();
  } catch (const std::system_error& error) {
    if (ends_endpoints()) return;
    stage_.violation(Count::other_violations, std::string("reconnecting: ") + error.what());
  }
}

std::vector<CheckedEndpoint*> EndpointQueue::endpoints() const {
  const std::lock_guard lock(mutex_);
  std::vector<CheckedEndpoint*> all;
  all.reserve(endpoints_.size());
  for (const auto& endpoint : endpoints_) all.push_back(endpoint.get());
  return all;
}

bool EndpointQueue::at_rest() const {
  const std::vector<CheckedEndpoint*> all = endpoints();
  return std::ranges::all_of(all, &CheckedEndpoint::at_rest) && all == endpoints();
}

void EndpointQueue::close() {
  stage_.tally.add_recall(Recall::close, Whereabouts(queue_.queue().stats()));
  closing_ = true;
  queue_.close();
}

void EndpointQueue::on_error(const Error& error) {
  if (closed_) stage_.violation(Count::after_close, "the endpoints' queue: on_error ran");
  if (!errors.hear(error.code().value())) {
    stage_.violation(Count::uncontained,
                     std::string("told twice of a fault, or of another's: ") + error.what());
  }
  stage_.notify();
}

void EndpointQueue::on_closed(std::error_code error) {
  if (!stage_.accept_close(error, /*in_use=*/false)) {
    stage_.violation(Count::other_violations,
                     "the endpoints' queue: on_closed got: " + error.message());
  }
  for (const CheckedEndpoint* const endpoint : endpoints()) {
    if (!endpoint->closed()) endpoint->violation(Count::after_close, "it outlived its queue");
  }
  const QueueStats stats = queue_.queue().stats();
  stage_.tally.add(Count::loans, stats.loans);
  stage_.tally.add(Count::moves, stats.moves);
  stage_.tally.add(Count::queues_closed);
  closed_ = true;
  stage_.notify();
}

}  // namespace cqrt::soak
