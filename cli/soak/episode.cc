#include "cli/soak/episode.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <utility>

namespace cqrt::soak {

Episode::Episode(const Setting& setting, const std::string& label, std::uint64_t seed)
    : setting_(setting),
      stage_(setting.runtime, setting.adapter, setting.tally, label),
      dice_(seed),
      tag_(static_cast<std::uint16_t>(dice_.roll())),
      window_(dice_.pick({1U, 8U, 32U, Connection::widest_window, Connection::widest_window})),
      // A hung adapter that resumes also returns the markers that were given up.
      depth_(2 * most_connections * (window_ + (setting.plan.has(Fault::hung_adapter) ? 1 : 0))),
      hot_(dice_.one_in(3)) {
  stage_.spare_core = setting.spare_core;
  stage_.may_hang = setting.plan.has(Fault::hung_adapter);
}

void Episode::play() {
  std::exception_ptr failure;
  try {
    setting_.pulse.beat("creating queues");
    for (unsigned count = 1 + dice_.below(4); count != 0; --count) add_queue();
    for (unsigned count = 1 + dice_.below(3); count != 0; --count) add_connection();
    if (dice_.one_in(2) || setting_.plan.has(Fault::reused_qp_number)) add_endpoints();
    for (unsigned steps = dice_.below(16); steps != 0; --steps) take_step();
    strike();
    for (unsigned steps = dice_.below(16); steps != 0; --steps) take_step();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  tear_down();
  stage_.tally.add_episode(stage_.faults_met());
  if (failure) std::rethrow_exception(failure);
}

void Episode::take_step() {
  constexpr unsigned kinds_that_disturb_a_loan = 6;
  const unsigned kind = dice_.below(16);
  if (kind < kinds_that_disturb_a_loan) heat();
  setting_.pulse.beat("in a call that should not block");
  CheckedQueue& queue = any_queue();
  Connection& connection = any_connection();
  switch (kind) {
    case 0:
      return dice_.one_in(2) ? add_queue() : add_connection();
    case 1:
      return run_somewhere([&connection] { connection.fence(); });
    case 2:
      return run_somewhere([&queue, depth = depth_ + dice_.below(depth_)] { queue.resize(depth); });
    case 3:
      return run_somewhere([&queue] { queue.drop_leases(); });
    case 4:
      if (const auto& faults = setting_.plan.faults(); struck_ && !faults.empty()) {
        inject(faults[dice_.below(faults.size())]);
      }
      return;
    case 5:
      if (dice_.one_in(2)) end_connection(dice_.below(connection_count_), false, [] {});
      return;
    case 6:
    case 7:
      return await_traffic();
    case 8:
      if (endpoints_) any_endpoint().write(dice_.size_up_to(16));
      return;
    default:
      return send(connection);
  }
}

void Episode::add_queue() {
  if (queue_count_ == queues_.size()) return;
  const CheckedQueue* partner = queue_count_ != 0 && dice_.one_in(3) ? &any_queue() : nullptr;
  if (partner != nullptr && partner->parallel()) partner = nullptr;  // `with` refuses those.
  try {
    queues_.at(queue_count_) = std::make_unique<CheckedQueue>(
        shared_stage(), queue_count_, depth_, partner, Dice(dice_.roll()),
        std::bind_front(&Episode::consume, this));
    ++queue_count_;
  } catch (const Error&) {
    if (!stage_.unsound()) throw;
  }
}

void Episode::add_connection() {
  if (connection_count_ == most_connections || stage_.killed) return;
  CheckedQueue& send_queue = any_queue();
  CheckedQueue& receive_queue = any_queue();
  const RequestId id{0, tag_, static_cast<std::uint8_t>(connection_count_), 0};
  auto& added = connections_.at(connection_count_);
  added = std::make_unique<Connection>(shared_stage(), id, send_queue, receive_queue, window_,
                                       Dice(dice_.roll()));
  routes_.at(connection_count_++) = added.get();
  send(*added);
}

void Episode::send(Connection& connection) {
  // A narrow window makes each request wait for a wake-up, so it gets few.
  const unsigned most = std::min(setting_.options.longest_burst, 8 + window_ * window_ / 8);
  connection.send(dice_.one_in(2) ? dice_.size_up_to(most) : 1 + dice_.below(most));
}

void Episode::consume(CheckedQueue& queue, std::span<const ibv_wc> entries, std::uint64_t time) {
  stage_.tally.add(Count::completions, entries.size());
  ++consumed_;
  while (!entries.empty()) {
    const auto id = std::bit_cast<RequestId>(entries.front().wr_id);
    const auto others = std::ranges::find_if(entries, [id](const ibv_wc& entry) {
      const auto next = std::bit_cast<RequestId>(entry.wr_id);
      return next.episode != id.episode || next.connection != id.connection;
    });
    const bool known = id.episode == tag_ && id.connection < most_connections;
    if (Connection* const connection = known ? routes_.at(id.connection).load() : nullptr) {
      connection->take(queue, {entries.begin(), others}, time);
    } else {
      stage_.violation(Count::other_violations,
                       queue.description() + ": got a marker, or another queue's entry");
    }
    entries = {others, entries.end()};
  }
}

bool Episode::await(const char* activity, const std::function<bool()>& done) {
  // With a small budget on a loaded machine, traffic can take any time. Only a standstill counts.
  for (std::uint64_t seen = UINT64_MAX; std::exchange(seen, consumed_.load()) != consumed_;) {
    setting_.pulse.beat(activity);
    const auto deadline = Pulse::Clock::now() + setting_.options.patience / 2;
    do {
      if (done()) return true;
      for (const auto& queue : queues()) queue->drop_leases();
    } while (stage_.wait_for_change(deadline));
  }
  return done();
}

/// Posts nothing and asks nothing of the cores, which would free a stranded completion.
void Episode::await_traffic() {
  cool();
  await_completions([] { return false; });
}

void Episode::await_completions(const std::function<bool()>& enough) {
  const auto awaited = [this] {
    unsigned count = 0;
    for (const auto& connection : connections()) count += connection->awaited();
    return count;
  };
  const auto done = [&] { return awaited() == 0 || enough(); };
  if (!traffic_flows() || await("waiting for completions", done)) return;
  stage_.violation(Count::lost, "completions are stranded", std::max(awaited(), 1U));
  traffic_flows_ = false;
}

void Episode::run_somewhere(const Action& action) {
  const unsigned place = dice_.below(6);
  if (place == 0 && any_queue().post(action)) return;
  if (place == 1 && any_queue().fence(action)) return;
  if (place == 2) {
    const auto cores = stage_.runtime.cores();
    stage_.expect();
    const std::error_code error =
        cores[dice_.below(cores.size())].post([stage = shared_stage(), action] {
          action();
          stage->fulfil();
        });
    if (!error) return;
    stage_.violation(Count::other_violations, "a core refused a post: " + error.message());
    stage_.fulfil();
  }
  if (place != 3 || connection_count_ == 0) return action();

  Connection& connection = any_connection();
  CheckedQueue& queue = connection.send_queue();
  queue.plant(action);
  send(connection);
  // If no handler takes it, the teardown does.
  if (traffic_flows()) {
    await("waiting for a handler",
          [&] { return !queue.has_planted() || connection.awaited() == 0; });
  }
}

void Episode::end_connection(unsigned index, bool at_once, Action then) {
  if (std::exchange(ending_.at(index), true)) return;
  Connection& connection = *connections_.at(index);
  Action end = [&connection] { connection.abandon(); };
  if (!dice_.one_in(5)) {
    const auto call = dice_.pick({&Connection::retire, &Connection::release});
    end = [&connection, call, through_send_queue = dice_.one_in(2), then = std::move(then)] {
      (connection.*call)(through_send_queue, then);
    };
  }
  return at_once ? end() : run_somewhere(end);
}

}  // namespace cqrt::soak
