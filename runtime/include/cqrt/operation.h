#pragma once

// Gives each request its own callback, in place of one handler for the whole queue.
// <cqrt/coroutine.h> builds co_await on this.

#include <cqrt/device.h>
#include <cqrt/queue.h>
#include <cqrt/runtime.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

namespace cqrt {

namespace detail {

class EndpointState;
class EndpointSet;
struct Access;

/// What cqrt keeps in an Operation. Only `endpoint` has a value until the operation is posted.
// NOLINTNEXTLINE(*-member-init): clearing the rest would cost as much as a post.
struct Posting {
  Posting() noexcept {}  // NOLINT(*-member-init, modernize-use-equals-default): as above.

  EndpointState* endpoint = nullptr;  ///< Null unless it is outstanding.
  Posting* next;
  std::atomic<std::chrono::steady_clock::time_point> deadline;
  union {
    Posting* previous;    ///< On an adopted QP.
    ibv_sge only_buffer;  ///< Here, so that the usual request touches fewer cache lines.
  };
  /// A copy, since the request may go out after `post` has returned.
  union {
    ibv_send_wr send;
    ibv_recv_wr receive;
  };
  std::array<ibv_sge, 4> buffers;
};

}  // namespace detail

/// One request. Its address is the `wr_id`, so posting it allocates nothing, unless it has more
/// than four `ibv_sge`s. Derive from it.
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
    if (posting_.endpoint != nullptr) abort_for_early_destruction();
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

  detail::Posting posting_;
};

/// Owns a queue whose completions go to Operations. Any number of Endpoints can share it.
///
/// Thread: any, its callbacks included. Lifetime: may outlive the Runtime. Destroying it or
/// assigning to it closes the queue, and waits as a Queue's destructor does. Outstanding operations
/// then complete with IBV_WC_WR_FLUSH_ERR, even those that the device had carried out. To get their
/// real results, call `close` and wait for `on_closed` first. If the Runtime ends, or you close the
/// queue through its QueueRef, the QPs outlive the attempt to destroy the CQ, so the queue's
/// `on_closed` gets EBUSY.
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
/// SharedQueues::open, in <cqrt/connections.h>, makes an endpoint whose posts wait for room and go
/// out in lists. The constructor here adopts a QP, and posts each request by itself.
///
/// It closes when you call `close` or its queue closes. It also closes itself when the QP fails,
/// the CQ overruns or the device dies. A QP has failed when any request is flushed, or when one
/// fails on an RC QP. The endpoint cannot see that an idle QP was disconnected, or that you moved
/// it to the error or reset state. Dropping every handle does not close it.
///
/// Thread: any, callbacks included. Lifetime: a copyable handle that may outlive its queue and the
/// Runtime; posts then give ECANCELED.
class Endpoint {
 public:
  /// A point in time, or a duration from now. The default is never.
  struct Deadline {
    using Clock = std::chrono::steady_clock;

    Deadline() noexcept : time(Clock::time_point::max()) {}
    // NOLINTBEGIN(*-explicit-*): either will do as an argument.
    Deadline(Clock::time_point point) noexcept : time(point) {}
    template <typename Count, typename Unit>
    Deadline(std::chrono::duration<Count, Unit> from_now) noexcept : Deadline() {
      // As floating point, which cannot overflow.
      const std::chrono::duration<double> wanted = from_now;
      if (wanted >= std::chrono::years(100)) return;
      time = Clock::now();
      if (wanted.count() > 0) time += std::chrono::ceil<Clock::duration>(from_now);
    }
    // NOLINTEND(*-explicit-*)

    Clock::time_point time;
  };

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
  bool operator==(const Endpoint&) const = default;

  /// The QP, to connect it. It is null from just before `destroy_qp` runs.
  [[nodiscard]] ibv_qp* qp() const noexcept;
  /// The queue whose callbacks the endpoint's are, for calls such as `post` and for a Timer.
  [[nodiscard]] QueueRef queue() const noexcept;
  [[nodiscard]] const std::string& name() const noexcept;
  /// Cheap enough to call for each message.
  [[nodiscard]] EndpointStats stats() const noexcept;

  /// Posts one request, with `operation` as its `wr_id`. cqrt decides whether it is signalled. The
  /// request and its `sg_list` are yours again when this returns, but not the data, even if that is
  /// inline. If this returns an error, nothing was posted and `on_complete` will not run. The error
  /// is ECANCELED if the endpoint is closing, EBUSY if the operation is already outstanding, and
  /// EINVAL if `request.next` is set or the QP cannot take such a request.
  ///
  /// An adopted QP also gives the device's errors, such as ENOMEM for a full work queue. On an
  /// endpoint of SharedQueues the request waits for room instead. If the device refuses it then, it
  /// completes with IBV_WC_GENERAL_ERR and the errno value in `vendor_err`, and the endpoint
  /// closes.
  ///
  /// Verbs cannot take one request back, so a missed `deadline` closes the endpoint. The operation
  /// then completes with IBV_WC_RESP_TIMEOUT_ERR in place of IBV_WC_WR_FLUSH_ERR, up to 5 s later
  /// if the adapter hangs. If it finishes during the close, it keeps its real result. A completion
  /// that only waits behind a slow callback is not late.
  [[nodiscard]] std::error_code post(Operation& operation, const ibv_send_wr& request,
                                     Deadline deadline = {}) const noexcept {
    return code_of(post_request(operation, request, deadline));
  }
  [[nodiscard]] std::error_code post(Operation& operation, const ibv_recv_wr& request,
                                     Deadline deadline = {}) const noexcept {
    return code_of(post_request(operation, request, deadline));
  }

  /// Refuses further posts, and closes the endpoint when its sends, reads and writes have
  /// completed, or after `linger` at the latest. It does not wait for receives. Returns at once.
  void shutdown(std::chrono::nanoseconds linger) const noexcept;

  /// Refuses further posts, and releases the QP as QueueRef::release does. Every outstanding
  /// operation completes, and then `on_closed` runs. Returns at once, and may be called any number
  /// of times.
  void close() const noexcept;

 private:
  friend struct detail::Access;
  explicit Endpoint(std::shared_ptr<detail::EndpointState> state) : state_(std::move(state)) {}

  // Inline, so that a caller who only tests the result pays for no error category.
  static std::error_code code_of(int error) noexcept {
    return error == 0 ? std::error_code() : std::error_code(error, std::generic_category());
  }
  int post_request(Operation& operation, const ibv_send_wr& request,
                   Deadline deadline) const noexcept;
  int post_request(Operation& operation, const ibv_recv_wr& request,
                   Deadline deadline) const noexcept;

  std::shared_ptr<detail::EndpointState> state_;
};

}  // namespace cqrt
