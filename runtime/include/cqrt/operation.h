#pragma once

// Gives each request its own callback, in place of one handler for the whole queue.
// <cqrt/coroutine.h> builds co_await on this.

#include <cqrt/device.h>
#include <cqrt/queue.h>
#include <cqrt/runtime.h>
#include <infiniband/verbs.h>

#include <functional>
#include <memory>
#include <system_error>

namespace cqrt {

namespace detail {
class EndpointState;
class EndpointSet;
}  // namespace detail

/// One request. Its address is the `wr_id`, so posting it allocates nothing. Derive from it.
///
/// Thread: one at a time. Lifetime: from a successful post until `on_complete` starts, the
/// operation is outstanding, and it and its buffers must stay where they are. Destroying an
/// outstanding operation aborts the process.
class Operation {
 public:
  Operation& operator=(const Operation&) = delete;

 protected:
  Operation() = default;
  /// A copy is never outstanding, even if the original is.
  Operation(const Operation&) noexcept {}
  ~Operation() {
    if (endpoint_ != nullptr) abort_for_early_destruction();
  }

 private:
  friend class detail::EndpointState;

  /// Runs exactly once for each successful post, where the queue's handler would, and possibly
  /// before `post` has returned. The device is done with the buffers, whatever the status. It may
  /// post the operation again or destroy it. What it throws goes to the queue's `on_error`.
  ///
  /// If the device never completes the request, this runs with IBV_WC_WR_FLUSH_ERR after the QP has
  /// been destroyed.
  virtual void on_complete(const ibv_wc& completion) = 0;

  [[noreturn]] static void abort_for_early_destruction() noexcept;

  detail::EndpointState* endpoint_ = nullptr;  // Null unless it is outstanding.
  Operation* older_ = nullptr;
  Operation* newer_ = nullptr;
};

/// Owns a queue whose completions go to Operations. Any number of Endpoints can share it.
///
/// Thread: any, its callbacks included. Lifetime: may outlive the Runtime. Destroying it or
/// assigning to it closes the queue, and waits as a Queue's destructor does. Outstanding operations
/// then complete with IBV_WC_WR_FLUSH_ERR, even those that the device had carried out. To get their
/// real results, call `close` and wait for `on_closed` first.
class OperationQueue {
 public:
  OperationQueue() = default;
  /// Works like Runtime::create_queue, but `options.on_completions` must be empty. Throws Error.
  OperationQueue(Runtime& runtime, const Device& device, QueueOptions options = {});
  OperationQueue(OperationQueue&&) noexcept = default;
  OperationQueue& operator=(OperationQueue&& other) noexcept;
  OperationQueue(const OperationQueue&) = delete;
  OperationQueue& operator=(const OperationQueue&) = delete;
  ~OperationQueue();

  /// The underlying queue, for calls such as `cq`, `post` and `stats`.
  [[nodiscard]] const QueueRef& queue() const noexcept { return queue_; }

  /// Closes every endpoint and then the queue, losing no completion. Returns at once.
  void close() const noexcept;

 private:
  friend class Endpoint;

  std::shared_ptr<detail::EndpointSet> endpoints_;
  Queue queue_;
};

/// A QP and its outstanding Operations. It owns the QP, since only the owner can stop the device
/// from using the buffers of a request whose completion will never come.
///
/// It closes when you call `close` or its queue closes. It also closes itself when the QP fails,
/// the CQ overruns or the device dies. Dropping every handle does not close it.
///
/// Thread: any, callbacks included. Lifetime: a copyable handle that may outlive its queue and the
/// Runtime; posts then give ECANCELED.
class Endpoint {
 public:
  Endpoint() = default;
  /// Takes ownership of `qp`, which must use the queue's CQ for both sends and receives, and must
  /// have no SRQ. Requests that you post directly to the QP must have the `wr_id` 0. On failure
  /// this throws Error, and the QP is still yours.
  ///
  /// Pass ibv_destroy_qp as `destroy_qp`, or a function that calls rdma_destroy_qp. `on_closed`
  /// runs after the endpoint's last `on_complete`. Each of the two runs once, where the queue's
  /// handler would, and what it captures must live until then.
  Endpoint(const OperationQueue& queue, ibv_qp* qp, std::function<void(ibv_qp*)> destroy_qp,
           std::function<void()> on_closed = {});

  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// Posts one request, always signalled, with `operation` as its `wr_id`. If this returns an
  /// error, nothing was posted and `on_complete` will not run. The error is ECANCELED if the
  /// endpoint is closing, EBUSY if the operation is already outstanding, and EINVAL if
  /// `request.next` is set. Any other comes from the device, such as ENOMEM for a full work queue.
  [[nodiscard]] std::error_code post(Operation& operation, ibv_send_wr request) const noexcept;
  [[nodiscard]] std::error_code post(Operation& operation, ibv_recv_wr request) const noexcept;

  /// Refuses further posts, and releases the QP as QueueRef::release does. Every outstanding
  /// operation completes, and then `on_closed` runs. Returns at once, and may be called any number
  /// of times.
  void close() const noexcept;

 private:
  std::shared_ptr<detail::EndpointState> state_;
};

}  // namespace cqrt
