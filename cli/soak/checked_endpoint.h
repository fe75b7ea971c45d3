#pragma once

#include <cqrt/operation.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "cli/soak/dice.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// An Endpoint that writes to itself, and the reference for it: each operation completes once and
/// before `on_closed`, and the endpoint stays open for as long as it is healthy.
///
/// Thread: the driver's, but for the constructor. Lifetime: as for CheckedQueue.
class CheckedEndpoint {
 public:
  static constexpr unsigned window = 4;
  /// Its operations, a bad write and two receives.
  static constexpr unsigned most_outstanding = window + 3;

  struct Home {
    const OperationQueue& queue;
    std::function<bool()> ends_endpoints;  ///< Whether the queue has a reason to close them all.
    std::function<void()> on_closed;
  };

  /// Throws if the device or the queue refuses.
  CheckedEndpoint(const std::shared_ptr<Stage>& stage, Home home, unsigned index, Dice dice);

  void write(unsigned count);
  /// Each gives the endpoint a reason to close, or returns false if it has one already.
  bool close();
  bool fail_by_event();
  bool fail_by_bad_write();

  [[nodiscard]] bool healthy() const { return !doomed_ && !home_.ends_endpoints(); }
  [[nodiscard]] bool closed() const { return closed_; }
  /// Whether it has closed if it should, and has finished its writes if it should not.
  [[nodiscard]] bool at_rest() const;
  void violation(Count count, const std::string& message) const;

 private:
  struct Request final : Operation {
    void on_complete(const ibv_wc& completion) override { owner->complete(*this, completion); }

    CheckedEndpoint* owner = nullptr;
    bool outstanding = false;
  };

  void complete(Request& request, const ibv_wc& completion);
  void destroy_qp(ibv_qp* qp);
  void on_closed();

  // Under the mutex.
  bool doom();
  void refill();
  void note_post(Request& request, std::error_code refusal);
  [[nodiscard]] ibv_sge first_word() const;
  [[nodiscard]] ibv_send_wr write_request(ibv_sge& source) const;

  Stage& stage_;
  const Home home_;
  const unsigned index_;
  std::atomic<bool> doomed_ = false;
  std::atomic<bool> closed_ = false;

  mutable std::mutex mutex_;  // Guards the rest.
  unsigned unposted_ = 0;
  std::array<Request, window> writes_;
  Request receive_;  // Nothing is sent, so only a flush completes it.
  std::array<std::uint64_t, 2> memory_{};
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{nullptr, testing::dereg_mr};
  ibv_qp* qp_ = nullptr;  // Null once it is being destroyed.
  Endpoint endpoint_;
};

}  // namespace cqrt::soak
