#pragma once

#include <cqrt/operation.h>
#include <cqrt/timer.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/connection/first_exception.h"
#include "runtime/connection/wr_id.h"
#include "runtime/queue/queue_timers.h"
#include "runtime/retire/retirements.h"

namespace cqrt::detail {

/// What is common to every endpoint: it owns a QP, keeps deadlines, and closes. How requests are
/// posted and tracked is left to AdoptedEndpoint and SharedEndpoint.
///
/// Thread: any, unless a member says otherwise. Lifetime: its queue keeps it until it has ended.
class EndpointState : public std::enable_shared_from_this<EndpointState>, public QpListener {
 public:
  struct Parts {
    std::shared_ptr<QueueState> queue;
    Retirements& retirements;  ///< The queue's core keeps them.
    std::shared_ptr<DeviceEvents> events;
    ibv_qp* qp = nullptr;
    std::string name{};
    std::function<void(ibv_qp*)> destroy_qp{};
    std::function<void()> on_closed{};
  };

  virtual ~EndpointState() { timers_.cancel(review_); }

  [[nodiscard]] std::uint32_t qp_num() const { return qp_num_; }
  [[nodiscard]] ibv_qp* qp() const { return qp_.load(); }
  [[nodiscard]] const std::shared_ptr<QueueState>& queue() const { return queue_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// "endpoint 'NAME'", for messages.
  [[nodiscard]] std::string label() const;
  [[nodiscard]] EndpointStats stats() const;

  /// Has it close when its QP fails. False if another endpoint has the QP.
  bool listen() { return events_->add_listener(qp(), shared_from_this()); }

  // These return 0 or an errno value.
  virtual int post(Operation& operation, const ibv_send_wr& request, Time deadline) noexcept = 0;
  virtual int post(Operation& operation, const ibv_recv_wr& request, Time deadline) noexcept = 0;
  /// For an operation that was posted. It must outlive the call, though it may complete meanwhile.
  void set_deadline(Operation& operation, Time deadline) noexcept;

  /// Closes if a completion's status shows that the QP is in the error state.
  void note_status(ibv_wc_status status) noexcept {
    // Left open, it would take a later receive, which Soft-RoCE would keep for ever.
    if (status != IBV_WC_SUCCESS && (reliable_ || status == IBV_WC_WR_FLUSH_ERR)) close();
  }
  /// Asks the device. False once the endpoint is closing.
  bool qp_has_failed();
  /// Has the queue's callbacks look at the endpoint, at that time at the latest.
  void review_by(Time time) noexcept { timers_.start_by(review_, time); }

  void shutdown(Duration linger) noexcept;
  virtual void close() noexcept;
  /// In the queue's callbacks, once no completion of the QP can be delivered any more.
  void end(FirstException& thrown) noexcept;

 protected:
  /// What a look at all outstanding operations has found.
  struct Survey {
    /// seq_cst: pairs with the store in `set_deadline`.
    void add(const Posting& posting) { deadline = std::min(deadline, posting.deadline.load()); }

    Time deadline = Time::max();  ///< The earliest.
    bool sends_done = true;
  };

  explicit EndpointState(Parts parts);

  static Posting& posting_of(Operation& operation) { return operation.posting_; }
  /// In the queue's callbacks: settles the status that an operation gets, which is then no longer
  /// outstanding.
  void conclude(Posting& posting, ibv_wc& completion) const {
    if (completion.status == IBV_WC_WR_FLUSH_ERR &&
        posting.deadline.load(std::memory_order_relaxed) <= timed_out_at_) [[unlikely]] {
      completion.status = IBV_WC_RESP_TIMEOUT_ERR;
    }
    posting.endpoint = nullptr;
  }
  static void call_back(const ibv_wc& completion) {
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it is the address of an operation.
    reinterpret_cast<Operation*>(completion.wr_id)->on_complete(completion);
  }

  [[nodiscard]] bool in_child() const { return fork_.in_child(); }
  /// It is shutting down or closing. Relaxed: a post that reads this late is flushed by the close.
  [[nodiscard]] bool refusing() const { return refusing_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool reliable() const { return reliable_; }
  void warn(const std::string& text) const;

  std::mutex& mutex() const { return mutex_; }

 private:
  virtual void read(EndpointStats& into) const = 0;
  /// Under `mutex_`. Returns when no post is under way, and none can reach the QP any more.
  virtual void stop_posting() noexcept = 0;
  // These run in the queue's callbacks.
  /// Empty if another thread is posting just now.
  virtual std::optional<Survey> survey() = 0;
  /// The QP is gone. Completes the operations that are left, and lets go of the queue.
  virtual void wind_up(FirstException& thrown) noexcept = 0;
  virtual void drop_callbacks() noexcept {}

  void on_qp_failed() noexcept override { close(); }
  /// Returns whether it was open. Needs `mutex_`.
  bool begin_close() noexcept;
  void destroy_qp();
  void review();
  void suspect_lateness(Time now);
  void judge_lateness(Time asked);

  // The data path reads these, which share the object's first cache line.
  const ForkGuard& fork_;  // A child shares the parent's QP, and may have copied a held mutex.
  std::atomic<bool> refusing_ = false;
  const bool reliable_;
  const std::uint32_t qp_num_;
  std::atomic<ibv_qp*> qp_;  // seq_cst, though it orders nothing that `mutex_` does not.

  const std::shared_ptr<QueueState> queue_;
  Retirements& retirements_;
  const std::shared_ptr<DeviceEvents> events_;
  const std::string name_;
  std::function<void(ibv_qp*)> destroy_qp_;
  std::function<void()> on_closed_;

  QueueTimers& timers_;
  TimerNode review_;
  Time timed_out_at_ = Time::min();  // The queue's callbacks', as is the next.
  bool fence_pending_ = false;
  mutable std::mutex mutex_;
  bool closing_ = false;  // Under `mutex_`, as is the next.
  Time lingers_until_ = Time::max();
};

}  // namespace cqrt::detail
