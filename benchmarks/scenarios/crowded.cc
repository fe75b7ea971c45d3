// A core and the thread that it hands completions to, on one CPU. Whichever of them spins there
// keeps the other from making the work that it waits for.

#include "benchmarks/measure/threads.h"
#include "benchmarks/scenarios/observe.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/make_subject.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

std::unique_ptr<Subject<Flow>> make_crowd(const Trial& trial, Setup setup) {
  if (trial.case_name == "waiter") return make_waiters(trial.subject, std::move(setup));
  if (trial.subject == "cqrt-event") setup.config.wait = WaitMode::event;
  setup.workers = setup.cpus;
  return make_subject<Flow>("cqrt-pool", std::move(setup));
}

}  // namespace

Sample measure_crowded(const Trial& trial) {
  Setup setup = trial.testbed.setup();
  setup.config.allowed_cpus = AllowedCpus::mask;
  const ScopedPin as_under_taskset(setup.cpus.front());
  Rig<Flow> rig(trial, 1, make_crowd(trial, setup));
  auto& stream = rig.add<Stream>(0, 1U);
  rig.subject().start();
  stream.start();

  Sample sample = observe(trial, rig.flows(), trial.warm_up());
  rig.finish(sample);
  // By CPU time and not by the clock, so that other load on the CPU does not count.
  const double cpus = sample.figures[figure::cpu_percent] / 100;
  sample.figures[figure::trips_per_cpu_second] =
      cpus > 0 ? 1e6 * sample.figures[figure::mpps] / cpus : 0;
  return sample;
}

}  // namespace cqrt::bench
