#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "benchmarks/subjects/blocking.h"
#include "benchmarks/subjects/polling.h"
#include "benchmarks/subjects/with_cqrt.h"

namespace cqrt::bench {

/// The subject of that name, among those that can serve any flow.
template <class F>
std::unique_ptr<Subject<F>> make_subject(const std::string& name, Setup setup) {
  if (name == "raw" || name == "sweep") return std::make_unique<Polling<F>>(std::move(setup));
  if (name == "manpage" || name == "thread-per-cq") {
    const Channels channels = name == "manpage" ? Channels::shared : Channels::one_per_cq;
    return std::make_unique<Blocking<F>>(std::move(setup), channels);
  }
  if (name == "cqrt-event") {
    setup.config.wait = WaitMode::event;
  } else if (name == "cqrt-busy") {
    setup.config.wait = WaitMode::busy;
  } else if (name != "cqrt" && name != "cqrt-pool") {
    throw std::logic_error("there is no subject " + name);
  }
  return std::make_unique<CqrtHandlers<F>>(setup, Features{.pooled = name == "cqrt-pool"});
}

/// The subject of that name, where each queue has a thread of the host that waits for it.
inline std::unique_ptr<Subject<Flow>> make_waiters(const std::string& name, Setup setup) {
  if (name == "cqrt-event") {
    setup.config.wait = WaitMode::event;
  } else if (name != "cqrt" && name != "cqrt-direct") {
    return make_subject<Flow>(name, std::move(setup));
  }
  return std::make_unique<CqrtWaiters>(std::move(setup), Features{.direct = name == "cqrt-direct"});
}

}  // namespace cqrt::bench
