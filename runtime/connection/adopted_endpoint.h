#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "runtime/connection/endpoint_state.h"

namespace cqrt::detail {

/// The endpoint of a QP that the host made. It knows neither the QP's room nor what else the host
/// posts there, so it posts each request by itself, signalled, under a lock.
///
/// Thread: any, but `complete` and `is_outstanding` belong to the queue's callbacks.
class AdoptedEndpoint final : public EndpointState {
 public:
  AdoptedEndpoint(Parts parts, std::shared_ptr<EndpointSet> set)
      : EndpointState(std::move(parts)), set_(std::move(set)) {}

  int post(Operation& operation, const ibv_send_wr& request, Time deadline) noexcept override;
  int post(Operation& operation, const ibv_recv_wr& request, Time deadline) noexcept override;

  static void complete(ibv_wc completion);
  bool is_outstanding(std::uint64_t wr_id);

 private:
  /// The outstanding operations of one work queue, which complete oldest first.
  struct Outstanding {
    Posting* oldest = nullptr;
    Posting* newest = nullptr;
    std::uint64_t posted = 0;
    unsigned count = 0;
  };

  void read(EndpointStats& into) const override;
  void stop_posting() noexcept override {}  // Each post holds the mutex.
  std::optional<Survey> survey() override;
  void wind_up(FirstException& thrown) noexcept override;

  template <typename Request>
  int link_and_post(Operation& operation, Request request, Time deadline, Tag tag) noexcept;
  Outstanding& list_of(const Posting& posting);
  void link(Posting& posting);
  void unlink(Posting& posting);
  std::optional<ibv_wc> give_up_any();

  const std::shared_ptr<EndpointSet> set_;
  Outstanding sends_;  // Under the mutex, as is the next.
  Outstanding receives_;
};

}  // namespace cqrt::detail
