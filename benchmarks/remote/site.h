#pragma once

#include <cqrt/config.h>

#include <chrono>
#include <functional>
#include <optional>

#include "benchmarks/remote/endpoint.h"
#include "benchmarks/remote/peer.h"

namespace cqrt::bench::remote {

/// What each end decides for itself.
struct Site {
  Config config{};
  /// How long the peer may be silent, and the traffic stand still.
  Duration patience = std::chrono::seconds(10);
  bool entries = false;  ///< Completions are read in place where the device allows that.
};

/// Checks the spec against the device that reaches `peer`, and sets it up there.
std::unique_ptr<Endpoint> make_endpoint(const Site& site, Peer& peer, Spec spec, Role role);

QpTerms terms_of(const Endpoint& endpoint, const Spec& spec, unsigned qp);

/// Keeps the peer company, looking every `interval`, until the tally is `complete`, something has
/// failed, or nothing has moved for `patience`. Returns whether it is complete.
bool await_traffic(Peer& peer, Endpoint& endpoint, Duration patience, Duration interval,
                   const std::function<bool(const Tally&)>& complete);

}  // namespace cqrt::bench::remote
