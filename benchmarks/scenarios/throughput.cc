// The closed-loop scenarios: how many messages a second a subject moves.

#include <algorithm>
#include <random>

#include "benchmarks/scenarios/observe.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/entries.h"
#include "benchmarks/subjects/make_subject.h"
#include "benchmarks/subjects/task_per_completion.h"
#include "benchmarks/workload/ping_pong.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

constexpr unsigned saturating_depth = 128;

/// Measures flows that are already running, and finishes them.
template <class F>
Sample watch(const Trial& trial, Rig<F>& rig) {
  Sample sample = observe(trial, rig.flows(), trial.warm_up());
  rig.finish(sample);
  return sample;
}

/// One endless stream on each core.
Sample saturate(const Trial& trial, const Setup& setup, unsigned depth, const Work& work = {},
                Repost repost = Repost::as_list) {
  Rig<Stream> rig(trial, setup.cpus.size(),
                  trial.subject == "task-per-completion"
                      ? make_task_per_completion(setup)
                      : make_subject<Stream>(trial.subject, setup));
  std::vector<Stream*> streams;
  for (unsigned core = 0; core < setup.cpus.size(); ++core) {
    streams.push_back(&rig.add(core, depth, work, repost));
  }
  rig.subject().start();
  for (Stream* stream : streams) stream->start();
  return watch(trial, rig);
}

/// Keeps one of its streams active: when that has had its turn, a random one takes over. Relays
/// share no stream, so a subject with many threads needs no lock to find an idle one.
class alignas(cache_line) Relay {
 public:
  explicit Relay(std::uint64_t seed) : random_(std::mt19937_64(seed)()) {}

  void add(Stream& stream) {
    streams_.push_back(&stream);
    stream.when_finished([this] { pass_on(); });
  }

  void pass_on() {
    constexpr unsigned messages_per_turn = 128;
    streams_[random_() % streams_.size()]->start(messages_per_turn);
  }

 private:
  std::minstd_rand random_;
  std::vector<Stream*> streams_;
};

}  // namespace

Sample measure_rate(const Trial& trial) {
  return saturate(trial, trial.testbed.setup(), trial.value);
}

Sample measure_entries(const Trial& trial) {
  const Setup setup = trial.testbed.setup();
  const auto depth = static_cast<unsigned>(trial.value);
  const bool raw = trial.subject == "raw-entries";
  const bool in_place = reads_in_place(setup, depth);
  if (raw && !in_place) {
    throw Skip("needs an extended poll, and " + trial.testbed.device() +
               " has none that is known to be safe");
  }
  Rig<Stream> rig(trial, 1, raw ? make_raw_entries(setup) : make_cqrt_entries(setup));
  Stream& stream = rig.add(0, depth);
  rig.subject().start();
  stream.start();

  Sample sample = watch(trial, rig);
  sample.figures[figure::in_place] = in_place ? 1 : 0;
  if (!in_place) sample.notes.emplace_back("cqrt read copies, as it must on this device.");
  return sample;
}

Sample measure_cores(const Trial& trial) {
  return saturate(trial, trial.testbed.setup(trial.value), saturating_depth);
}

Sample measure_pool(const Trial& trial) {
  const Testbed& testbed = trial.testbed;
  const Setup setup = trial.subject == "raw" ? testbed.setup() : testbed.setup_with_worker();
  const Duration work(trial.value);
  const Repost repost = trial.case_name == "each" ? Repost::each : Repost::as_list;
  Sample sample = saturate(trial, setup, saturating_depth, spin_for(work), repost);
  note_if_coarse(trial, work * std::min(setup.config.budget, saturating_depth), sample);
  return sample;
}

Sample measure_slow(const Trial& trial) {
  Trial plain = trial;
  plain.subject = trial.case_name == "pool" ? "cqrt-pool" : "cqrt";
  Setup setup = trial.testbed.setup_for(plain.subject);
  setup.config.slow_limit = std::chrono::milliseconds(trial.subject == "cqrt-timed" ? 100 : 0);
  return saturate(plain, setup, saturating_depth);
}

Sample measure_queues(const Trial& trial) {
  constexpr unsigned active = 16;
  constexpr unsigned depth = 8;
  std::vector<Relay> relays;
  for (unsigned index = 0; index < active; ++index) {
    relays.emplace_back(trial.seed * active + index);
  }

  const Setup setup = trial.testbed.setup_for(trial.subject);
  Rig<Stream> rig(trial, trial.value, make_subject<Stream>(trial.subject, setup));
  for (std::size_t index = 0; index < trial.value; ++index) {
    relays[index % active].add(rig.add(0, depth));
  }
  rig.subject().start();
  for (Relay& relay : relays) relay.pass_on();
  return watch(trial, rig);
}

Sample measure_acks(const Trial& trial) {
  Setup setup = trial.testbed.setup();
  setup.config.wait = WaitMode::event;
  setup.config.ack_batch = trial.value;
  // On one connection, each answer would arrive before its queue was armed, and there would be no
  // events to ack. Taking several in turn lets every queue go cold between its messages. They go
  // against the order in which the queues are polled, or one turn could carry a whole lap.
  constexpr std::size_t connections = 4;
  Rig<Player> rig(trial, connections, std::make_unique<CqrtHandlers<Player>>(setup));
  const auto end_of = [&rig](Player& player) {
    return Fabric::End{rig.subject().add(player, 0), Player::sends, Player::receives};
  };
  std::vector<Player*> players(2 * connections);
  for (Player*& player : players) player = &rig.make();
  for (std::size_t index = 0; index < players.size(); index += 2) {
    Player& pong = *players[index];
    Player& ping = *players[index + 1];
    const Fabric::End answering = end_of(pong);
    const auto [ping_end, pong_end] = rig.fabric().connect(end_of(ping), answering);
    ping.attach(ping_end);
    pong.attach(pong_end);
    ping.play_with(pong, index == 0 ? *players.back() : *players[index - 1]);
    pong.play_with(ping, pong);
  }
  players.back()->serve();

  Sample sample = watch(trial, rig);
  // The rate counted the signalled sends as well as the messages.
  sample.figures[figure::mpps] *= Player::signal_interval / (Player::signal_interval + 1.0);
  Histogram latency;
  for (const Player* player : players) latency.merge(player->latency());
  sample.set_latency(latency);
  return sample;
}

}  // namespace cqrt::bench
