// The open-loop scenarios: how long a completion takes to reach its handler.

#include <string>

#include "benchmarks/measure/meters.h"
#include "benchmarks/measure/threads.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/make_subject.h"
#include "benchmarks/workload/open_loop.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

using namespace std::chrono_literals;

constexpr unsigned probe_depth = 1024;

Setup setup_for(const Trial& trial) {
  static_cast<void>(trial.testbed.generator_cpu());  // Skips before anything is built.
  return trial.testbed.setup_for(trial.subject);
}

/// Where the load generator runs, and what a reader must know about that.
struct Seat {
  unsigned cpu = 0;
  Pacing pacing = Pacing::spin;
  std::string note{};
};

/// If a core and its worker leave no CPU free, the generator joins the one with less to do.
Seat seat_generator(const Trial& trial, const Setup& setup, Duration mean_gap) {
  const unsigned cpu = trial.testbed.generator_cpu();
  if (!setup.has_worker_on(cpu)) return {cpu};
  const auto share = [](unsigned shared, Pacing pacing, const std::string& partner) {
    return Seat{shared, pacing,
                "The load generator shares CPU " + std::to_string(shared) + " with the " + partner +
                    ", and the time that each waits for it counts."};
  };
  // A queue that stays hot is lent to the pool, and its core sleeps. Otherwise every message wakes
  // the core, which must then wake on an idle CPU, as the baselines' threads do.
  const bool stays_hot =
      setup.config.wait == WaitMode::adaptive && mean_gap <= setup.config.max_spin;
  return stays_hot ? share(setup.cpus.front(), Pacing::yield, "core")
                   : share(cpu, Pacing::sleep, "worker");
}

/// Sends to the probes of a started rig, and finishes it. `hot` is a stream to give the rate of.
template <class F>
Sample probe(const Trial& trial, const Setup& setup, Rig<F>& rig, const std::vector<Probe*>& probes,
             Duration mean_gap, Flows hot = {}) {
  const Seat seat = seat_generator(trial, setup, mean_gap);
  Generator generator(probes, mean_gap, seat.pacing, trial.seed);
  Sample sample;
  {
    const ScopedPin pin(seat.cpu);
    generator.warm_up(trial.warm_up());
    const CpuMeter cpu;
    const RateMeter rate(hot);
    generator.measure(trial.length);
    sample.figures[figure::cpu_percent] = cpu.percent();
    if (!hot.empty()) sample.figures[figure::mpps] = rate.mpps();
  }
  rig.finish(sample);

  Histogram latency = generator.unsent();
  for (const Probe* probe : probes) latency.merge(probe->latency());
  sample.set_latency(latency);
  if (generator.lateness().count() > 0) {
    sample.figures[figure::generator_late_p99_us] =
        in_microseconds(generator.lateness().percentile(99));
  }
  if (!seat.note.empty()) sample.notes.push_back(seat.note);
  if (generator.unsent().count() > 0) {
    sample.notes.emplace_back(
        "Messages were still waiting to be posted when the time was up. They count with their wait "
        "so far, so the true latency is higher.");
  }
  return sample;
}

}  // namespace

Sample measure_latency(const Trial& trial) {
  const Setup setup = setup_for(trial);
  Rig<Probe> rig(trial, 1, make_subject<Probe>(trial.subject, setup));
  Probe& only = rig.add(0, probe_depth);
  rig.subject().start();
  return probe(trial, setup, rig, {&only}, Duration(trial.value));
}

Sample measure_fair(const Trial& trial) {
  constexpr unsigned hot_depth = 128;
  const bool beside_hot = trial.case_name == "beside-hot";
  const Setup setup = setup_for(trial);
  Rig<Flow> rig(trial, 2, make_subject<Flow>(trial.subject, setup));
  auto& hot = rig.add<Stream>(0, hot_depth);
  auto& cold = rig.add<Probe>(0, probe_depth);
  rig.subject().start();
  if (beside_hot) hot.start();
  return probe(trial, setup, rig, {&cold}, 100us, rig.flows().first(beside_hot ? 1 : 0));
}

Sample measure_wait(const Trial& trial) {
  constexpr unsigned depth = 64;
  // The generator needs a CPU to itself more than the waiters do.
  const bool waiters_have_a_cpu = trial.testbed.has_cpu_for_both_worker_and_generator();
  const Setup setup = waiters_have_a_cpu ? trial.testbed.setup_with_worker() : setup_for(trial);
  Rig<Flow> rig(trial, trial.value, make_waiters(trial.subject, setup));
  std::vector<Probe*> probes(trial.value);
  for (Probe*& probe : probes) probe = &rig.add<Probe>(0, depth);
  rig.subject().start();

  Sample sample = probe(trial, setup, rig, probes, 500us);
  if (trial.subject == "cqrt" && !waiters_have_a_cpu) {
    sample.notes.push_back("The waiters share CPU " + std::to_string(setup.cpus.front()) +
                           " with the core.");
  }
  return sample;
}

}  // namespace cqrt::bench
