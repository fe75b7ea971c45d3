#pragma once

// The subjects that read completions in place. Both give them to Stream::handle_entries.

#include <algorithm>
#include <memory>

#include "benchmarks/subjects/subject.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {

/// The most entries that either subject reads in one poll.
inline unsigned entries_per_poll(const Setup& setup, unsigned depth) {
  return std::min(setup.config.budget, depth);
}

/// Whether cqrt reads a queue of that depth in place. If not, the device may have an extended poll
/// that corrupts its CQ.
bool reads_in_place(const Setup& setup, unsigned depth);

/// `cqrt-entries`.
std::unique_ptr<Subject<Stream>> make_cqrt_entries(const Setup& setup);
/// `raw-entries`, with one CQ for each CPU. Only where `reads_in_place`.
std::unique_ptr<Subject<Stream>> make_raw_entries(const Setup& setup);

}  // namespace cqrt::bench
