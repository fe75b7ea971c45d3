#pragma once

#include "benchmarks/scenarios/scenario.h"
#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// The rate and CPU of closed loops that are already running, for the trial's length.
Sample observe(const Trial& trial, Flows flows, Duration warm_up);

/// Completions are counted when their batch ends, so long batches make a rate coarse.
void note_if_coarse(const Trial& trial, Duration batch_time, Sample& sample);

}  // namespace cqrt::bench
