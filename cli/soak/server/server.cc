#include "cli/soak/server/server.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace cqrt::soak {

Server::Server(const std::shared_ptr<Stage>& the_stage, bool with_srq, Dice dice)
    : stage(*the_stage),
      shelf(stage),
      shared_stage_(the_stage),
      movable_(dice.one_in(2)),
      pd_(created(testing::alloc_pd(stage.adapter.device().context()), "ibv_alloc_pd"),
          testing::dealloc_pd) {
  const SharedReceivesOptions sizes{.buffers = dice.pick({1U, 4U, 16U, 40U}), .size = message_size};
  try {
    if (with_srq) receives = SharedReceives(stage.adapter.device(), pd(), sizes);
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_not_supported) throw;
  }
  SharedQueuesOptions options{
      .name = "server",
      .dispatch = dice.pick({Dispatch::pool, Dispatch::core}),
      .movable = movable_,
      .on_error = [this, ticket = ticket()](const Error& error) { on_error(error); },
      .on_closed = [this, ticket = ticket()] { on_closed(); }};
  if (dice.one_in(2)) options.core = stage.choose_core(Dice(dice.roll()));
  queues_ = SharedQueues(stage.runtime, stage.adapter.device(), std::move(options));
}

std::shared_ptr<void> Server::ticket() const {
  stage.expect();
  return {nullptr, [kept = shared_stage_](void*) { kept->fulfil(); }};
}

Endpoint Server::open(EndpointOptions options) const {
  const std::shared_lock lock(handle_mutex_);
  if (destroyed_) throw Error(std::make_error_code(std::errc::operation_canceled), "destroyed");
  return queues_.open(std::move(options));
}

Home& Server::home_of(const Endpoint& endpoint) {
  const QueueRef queue = endpoint.queue();
  const std::lock_guard lock(homes_mutex_);
  const auto known = std::ranges::find(homes_, queue, &Home::queue);
  return known != homes_.end() ? *known : homes_.emplace_back(queue, stage.runtime.cores());
}

std::vector<Home*> Server::homes() {
  const std::lock_guard lock(homes_mutex_);
  std::vector<Home*> all;
  all.reserve(homes_.size());
  for (Home& home : homes_) all.push_back(&home);
  return all;
}

bool Server::loses_entries() {
  return stage.killed ||
         std::ranges::any_of(homes(), [](const Home* home) { return home->shrunk.load(); });
}

void Server::close() {
  closing_ = true;
  const std::shared_lock lock(handle_mutex_);
  if (!destroyed_) queues_.close();
}

void Server::destroy() {
  closing_ = true;
  {
    const std::lock_guard lock(handle_mutex_);
    destroyed_ = true;
  }
  const bool waits = std::ranges::none_of(queues_.queues(), [this](const QueueRef& queue) {
    return stage.runtime.cores()[queue.core()].host_driven();
  });
  queues_ = {};
  if (waits && !closed_) {
    stage.violation(Count::after_close, "~SharedQueues returned before on_closed");
  }
}

void Server::throw_if_asked() {
  int asked = throws_asked;
  if (asked == 0 || !throws_asked.compare_exchange_strong(asked, asked - 1)) return;
  ++throws_;
  stage.note(Fault::throwing_handler);
  throw std::runtime_error("the soak asked for this");
}

bool Server::explains(int code) {
  switch (code) {
    case EINTR:
      return ++throws_heard_ <= throws_;
    case EOVERFLOW:
      return ++overruns_heard_ <= std::ranges::count_if(homes(), &Home::may_overrun);
    case ENODEV:
      return stage.killed;
    case ECONNABORTED:
      return failed_qps != 0;
    default:
      return stage.unsound() || (code == refusal && refusals != 0);
  }
}

void Server::on_error(const Error& error) {
  if (closed_) stage.violation(Count::after_close, "the server's on_error ran after on_closed");
  const int code = error.code().value();
  if (code == EOVERFLOW || code == ENODEV) {
    const std::lock_guard lock(errors_mutex_);
    lasting_errors_.push_back(error);
  }
  if (!explains(code)) {
    stage.violation(Count::uncontained, std::string("no fault explains: ") + error.what());
  }
  stage.notify();
}

bool Server::heard(const Home& home, int code) {
  const std::string label = "queue '" + home.queue.name() + "'";
  const std::lock_guard lock(errors_mutex_);
  return std::ranges::any_of(lasting_errors_, [&](const Error& error) {
    return error.code().value() == code && std::string_view(error.what()).starts_with(label);
  });
}

std::string Server::owed() {
  for (const Home* const home : homes()) {
    // Either fault closes the queue, which may be gone before the event of the other is read.
    if (home->closed_early || heard(*home, EOVERFLOW) || heard(*home, ENODEV)) continue;
    if (home->overran) return "the overrun of " + home->queue.name();
    if (stage.killed) return "the device's death, by " + home->queue.name();
  }
  return {};
}

void Server::on_closed() {
  if (!closing_) stage.violation(Count::uncontained, "the server closed by itself");
  if (closed_.exchange(true)) {
    stage.violation(Count::other_violations, "the server's on_closed ran twice");
  }
  stage.notify();
}

void Server::finish() {
  // Of the exceptions of one batch, only the first is reported.
  if (throws_ != 0 && throws_heard_ == 0) {
    stage.violation(Count::uncontained, "on_error never heard that a callback threw");
  }
  for (const Home* const home : homes()) {
    const QueueStats stats = home->queue.stats();
    stage.tally.add(Count::shared_queues);
    stage.tally.add(Count::shared_queue_loans, stats.loans);
    stage.tally.add(Count::shared_queue_moves, stats.moves);
    if (home->shrunk && overruns_heard_ != 0) stage.note(Fault::overrun);
  }
  const unsigned kept = shelf.shared();
  const SharedReceivesStats before = receives ? receives.stats() : SharedReceivesStats{};
  shelf.drop();
  stage.tally.add(Count::srq_shortages, before.shortages);
  if (before.held != kept || (receives && receives.stats().held != 0)) {
    stage.violation(Count::leaked_buffers, "the SRQ counted " + std::to_string(before.held) +
                                               " held buffers for " + std::to_string(kept) +
                                               " messages, or some after they were dropped");
  }
}

bool Server::free_pd() {
  ibv_pd* const pd = pd_.release();
  if (pd != nullptr && testing::dealloc_pd(pd) == EBUSY) pd_.reset(pd);
  return pd_ == nullptr;
}

}  // namespace cqrt::soak
