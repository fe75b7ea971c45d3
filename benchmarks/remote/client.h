#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "benchmarks/remote/measurement.h"
#include "benchmarks/remote/site.h"

namespace cqrt::bench::remote {

struct Route {
  Address listener{};
  std::optional<Address> source{};
  std::optional<std::uint8_t> tos{};
};

/// A session with a listener. Every failure is an exception.
///
/// Thread: one owner. Lifetime: the destructor says goodbye.
class Client {
 public:
  Client(Site site, const Route& route);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  [[nodiscard]] const Peer& peer() const { return *peer_; }

  /// `at_start` runs when both ends are ready, and the traffic starts when it returns.
  Measurement measure(const Spec& spec, const std::function<void()>& at_start = {});
  /// Keeps the session alive until `done`, which it asks all the time.
  void idle_until(const std::function<bool()>& done);

 private:
  [[nodiscard]] OwnedId resolve();
  /// The transport decides whether `bring_qp_up` runs before the request or after the response.
  void connect(rdma_cm_id& id, const QpTerms& terms, Greeting greeting,
               const std::function<void()>& bring_qp_up);
  void await(const rdma_cm_id& id, rdma_cm_event_type wanted);

  Site site_;
  Route route_;
  CmChannel channel_;
  std::deque<CmEvent> events_;
  std::unique_ptr<Peer> peer_;
};

}  // namespace cqrt::bench::remote
