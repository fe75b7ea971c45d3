#include "benchmarks/scenarios/observe.h"

#include "benchmarks/measure/meters.h"
#include "benchmarks/scenarios/onlooker.h"

namespace cqrt::bench {

Sample observe(const Trial& trial, Flows flows, Duration warm_up) {
  Onlooker onlooker(trial);
  onlooker.wait(warm_up);
  const CpuMeter cpu;
  const RateMeter rate(flows);
  onlooker.wait(trial.length);
  Sample sample;
  sample.figures[figure::mpps] = rate.mpps();
  sample.figures[figure::cpu_percent] = cpu.percent();
  onlooker.count_into(sample);
  return sample;
}

void note_if_coarse(const Trial& trial, Duration batch_time, Sample& sample) {
  if (batch_time <= trial.length / 20) return;
  sample.notes.emplace_back(
      "A batch takes over 5% of the measurement, so the rate is coarse: raise --seconds.");
}

}  // namespace cqrt::bench
