#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "benchmarks/scenarios/scenario.h"
#include "benchmarks/subjects/subject.h"
#include "benchmarks/workload/fabric.h"
#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// Adds the counts and faults of flows whose subject has closed. `missing` is what `drain` gave.
inline void count_flows(Sample& sample, Flows flows, std::uint64_t missing) {
  Faults faults;
  for (const auto& flow : flows) faults.add(flow->faults());
  // A stranded completion is lost, even though the close has now delivered it.
  faults.lost = std::max(faults.lost, missing);
  sample.faults.add(faults);
  sample.figures[figure::completions] += static_cast<double>(total_handled(flows));
}

/// A subject with its flows and connections. They must be taken apart in one order, also after an
/// exception: stop posting, drain, destroy the QPs, close the CQs, and only then free the flows.
template <class F>
class Rig {
 public:
  Rig(const Trial& trial, std::size_t connections, std::unique_ptr<Subject<F>> subject)
      : patience_(trial.patience),
        subject_(std::move(subject)),
        fabric_(trial.testbed.context(), trial.testbed.gid_index(), connections,
                trial.testbed.port()) {
    trial.testbed.require(connections, connections);
  }
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig() {
    Sample unused;
    if (!finished_) finish(unused);
  }

  Subject<F>& subject() { return *subject_; }
  Fabric& fabric() { return fabric_; }
  [[nodiscard]] Flows flows() const { return flows_; }

  /// A flow with no CQ or connection yet.
  template <class Kind = F, class... Arguments>
  Kind& make(Arguments... arguments) {
    flows_.push_back(std::make_unique<Kind>(arguments...));
    return static_cast<Kind&>(*flows_.back());
  }

  /// A flow of writes, with a CQ on that core and a connection of its own.
  template <class Kind = F, class... Arguments>
  Kind& add(unsigned core, Arguments... arguments) {
    Kind& flow = make<Kind>(arguments...);
    flow.attach(fabric_.connect_writer(subject_->add(flow, core), flow.depth()));
    return flow;
  }

  /// False if something is missing.
  bool drain() {
    if (missing_ == 0) missing_ = bench::drain(flows_, patience_);
    return missing_ == 0;
  }

  /// Ends the traffic, and adds the counts and faults to `sample`. The flows can still be read.
  void finish(Sample& sample) {
    finished_ = true;
    for (const auto& flow : flows_) flow->stop();
    // Without a drain, only the close makes sure that no handler is still posting to a QP.
    if (drain()) {
      subject_->leave_polls();
      fabric_.disconnect_all();
    }
    subject_->close(sample);
    fabric_.disconnect_all();
    count_flows(sample, flows_, missing_);
  }

  /// After `finish`: makes room for another round.
  void clear() {
    flows_.clear();
    finished_ = false;
    missing_ = 0;
  }

 private:
  Duration patience_;
  bool finished_ = false;
  std::uint64_t missing_ = 0;
  std::vector<std::unique_ptr<Flow>> flows_;
  std::unique_ptr<Subject<F>> subject_;
  Fabric fabric_;
};

}  // namespace cqrt::bench
