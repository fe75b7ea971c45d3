#pragma once

#include <cqrt/batch.h>
#include <cqrt/entries.h>
#include <cqrt/error.h>
#include <cqrt/move_only.h>
#include <cqrt/stats.h>
#include <infiniband/verbs.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

namespace cqrt {

class Queue;

namespace detail {
class QueueState;
struct Access;
}  // namespace detail

/// Where a queue's callbacks run.
enum class Dispatch {
  pool,      ///< On the core's workers, one at a time, in order. On the core if it has none.
  core,      ///< On the core's thread, so the handlers of one core can share state without locks.
  parallel,  ///< Like `pool`, but several batches may run at once. Other callbacks run alone.
};

struct WaitResult {
  std::size_t count = 0;    ///< Entries copied out. Zero exactly when there is an error.
  std::error_code error{};  ///< ETIMEDOUT, ECANCELED once closed, or the queue's fault.
};

/// Names a queue without owning it.
///
/// Thread: every call works from any thread, the queue's own callbacks included. Lifetime: safe
/// to use after the queue has closed and after the Runtime is gone; calls then give ECANCELED.
class QueueRef {
 public:
  QueueRef() = default;
  // Copy only: a move would take the queue away from the Queue that owns it.
  QueueRef(const QueueRef&) = default;
  QueueRef& operator=(const QueueRef&) = default;
  ~QueueRef() = default;
  // A temporary Queue would close at once, and leave a reference to nothing.
  template <std::same_as<Queue> Owner>
  QueueRef(Owner&&) = delete;  // NOLINT(bugprone-forwarding-reference-overload): it is constrained.
  template <std::same_as<Queue> Owner>
  QueueRef& operator=(Owner&&) = delete;

  explicit operator bool() const noexcept { return state_ != nullptr; }
  bool operator==(const QueueRef&) const = default;

  /// The CQ to give to your QPs as `send_cq` and `recv_cq`. Never poll, arm, resize or destroy it
  /// yourself. Returns null once a closing queue has run its last handler.
  [[nodiscard]] ibv_cq* cq() const noexcept;
  [[nodiscard]] const std::string& name() const noexcept;
  [[nodiscard]] unsigned core() const noexcept;  ///< An index into Runtime::cores().
  [[nodiscard]] QueueStats stats() const;
  /// Whether `on_entries` can read the CQ in place. If not, it reads copies. Reading in place needs
  /// a provider that allows it, and a device with room for up to 64 entries more than `depth`. A
  /// queue with Dispatch::parallel and several workers always reads copies.
  [[nodiscard]] bool in_place() const noexcept;

  /// Starts to close the queue and returns at once. Pending `release`, `retire` and `fence` calls
  /// finish first, and new ones are refused, with the exception that `fence` gives. Then cqrt
  /// delivers what is in the CQ, up to as many entries as the CQ can hold, destroys the CQ, and
  /// runs `on_closed` last.
  void close() const noexcept;

  /// Ends a QP of any type, on any provider. It retires the QP where the provider allows that,
  /// calls `destroy_qp`, and calls `released` when the device has done with the QP's buffers and no
  /// handler will see another of its completions. A request that has had no completion by then gets
  /// none. Stop posting to the QP first, as for `retire`, which also explains `limit`.
  ///
  /// Pass ibv_destroy_qp as `destroy_qp`, or a function that calls rdma_destroy_qp. Each of the two
  /// callbacks runs once, where the handler runs. If the call itself returns an error, nothing was
  /// done and neither will run. If the QP has a second queue, close neither before this call.
  std::error_code release(ibv_qp* qp, std::function<void(ibv_qp*)> destroy_qp,
                          std::function<void()> released,
                          std::chrono::nanoseconds limit = std::chrono::seconds(5)) const;

  /// Moves `qp` to the error state and calls `done` when the QP's last completion has been handled,
  /// both on this queue and on the QP's other queue, if it has two. Stop posting to the QP first,
  /// though a handler that is already running may finish. Keep the QP alive until `done` runs.
  ///
  /// If `done` gets no error, the QP and its buffers are safe to release. If it gets one, the CQs
  /// may still hold completions of the QP. Destroy the QP, `fence` each of its queues, and release
  /// the buffers when the fences are done. A queue that is closing may refuse the fence; wait for
  /// that queue's `on_closed` instead. `release` does all that for you. Besides the error of a
  /// call that the device refused, `done` may get:
  ///
  ///   ETIMEDOUT   The device did not confirm the drain within `limit`. Waiting behind the CQ's
  ///               other retirements counts towards the limit, and time during which a queue is
  ///               paused does not. A QP on an SRQ needs IBV_EVENT_QP_LAST_WQE_REACHED, so cqrt
  ///               must get the device's events. On mlx5, this also occurs if finished unsignalled
  ///               sends fill the send queue.
  ///   EOPNOTSUPP  The provider cannot confirm a drain, or the QP is neither RC nor UC.
  ///   ECANCELED   The QP's other CQ is closing or is not this runtime's, or either Queue was
  ///               destroyed during the drain.
  ///   EOVERFLOW   A CQ overran.
  ///   ENODEV      The device died.
  ///
  /// cqrt posts to the QP from its own thread, so finish or abort any ibv_wr_start first, and use
  /// `fence` instead for a QP that only one thread may use. Retire a QP on an SRQ before you reset
  /// and reuse it, or cqrt could take an event from its earlier use as proof of a drain.
  ///
  /// If the call itself returns an error, nothing was done and `done` will not run.
  std::error_code retire(ibv_qp* qp, std::function<void(std::error_code)> done,
                         std::chrono::nanoseconds limit = std::chrono::seconds(5)) const;

  /// Calls `done` when everything now in the CQ has been handled. A queue that is paused by held
  /// leases is not polled, so its fence waits. Drop the leases first: if only `done` drops them, it
  /// never runs. While polls fail, a fence waits too, unless the queue is closing or has overrun.
  ///
  /// After `close`, the call returns an error and `done` does not run. The exception is that a
  /// closing queue still accepts a fence while a `retire` is pending, or from its callback.
  std::error_code fence(std::function<void()> done) const;
  /// The same for a callback that captures move-only values, such as a Lease.
  template <detail::MaybeMoveOnly Callback>
  std::error_code fence(Callback&& done) const {
    return fence(detail::as_function(std::forward<Callback>(done)));
  }

  /// Runs `function` where the handler runs, and never at the same time as the handler. A closing
  /// queue refuses this call under the same rule as `fence`. Like the calls above, it returns
  /// ENOMEM if there is no memory for the request.
  std::error_code post(std::function<void()> function) const;
  template <detail::MaybeMoveOnly Callback>
  std::error_code post(Callback&& function) const {
    return post(detail::as_function(std::forward<Callback>(function)));
  }

  /// Resizes the CQ on the calling thread and returns the device's answer. If the device refuses,
  /// the queue goes on working at its old depth. The answer is EOPNOTSUPP on a provider where a
  /// refusal would damage the CQ. A queue that is read in place gives that answer too, unless you
  /// call from a function that you have given to its `post` or `fence`. If it has `timestamps` and
  /// a pool, it always does. On mlx5 a CQ cannot be polled during a resize, so the core of a hot
  /// queue waits for it.
  [[nodiscard]] std::error_code resize(unsigned depth) const;

  /// Blocks until there are completions, and copies out as many as fit. The queue must have no
  /// handler. After a close or a fault, calls return the completions that arrived before
  /// it, and then the error. A core's thread must not block, and nor must `on_event` or
  /// `on_log`, so there any timeout but zero gives EDEADLK. This is not a cancellation point, so
  /// end a waiter with `close`. The Runtime's destructor gives waiters 200 ms to take what is left.
  [[nodiscard]] WaitResult wait(
      std::span<ibv_wc> out,
      std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) const noexcept;

 private:
  friend class Queue;
  friend struct detail::Access;
  explicit QueueRef(std::shared_ptr<detail::QueueState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::QueueState> state_;
};

/// Owns a queue: one CQ, which belongs to one core.
///
/// The destructor closes the queue, and drops the completions that have not reached the handler. It
/// then waits for `on_closed`, with two exceptions. Inside any of cqrt's callbacks, including those
/// that Core::poll runs, it does not wait. If the host drives the queue's core, it waits only for a
/// turn that is under way, and a later `poll` runs `on_closed`. Assigning to a Queue ends the queue
/// that it held in the same way.
///
/// If a QP uses two queues, closing either waits for the callback of its `retire`. The destructor
/// does not wait if that is to run on the other queue and the host drives its core, so `on_closed`
/// may get EBUSY. Nor does it wait for a `release` while that needs you to poll the other queue's
/// core, call its `wait` or drop its leases, or while its polls fail. The last callback of
/// `release` then runs on that other queue.
class Queue : public QueueRef {
 public:
  Queue() = default;
  Queue(Queue&& other) noexcept;
  Queue& operator=(Queue&& other) noexcept;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

 private:
  friend struct detail::Access;
  explicit Queue(std::shared_ptr<detail::QueueState> state)
      : QueueRef(state), owned_(std::move(state)) {}

  std::shared_ptr<detail::QueueState> owned_;  // Stays, even if the base is assigned to.
};

/// What the callbacks capture must live until `on_closed` has returned. After that, cqrt destroys
/// the callbacks.
struct QueueOptions {
  std::string name{};  ///< For logs and errors.
  /// Must cover every request that can be outstanding on the CQ, unsignalled sends included: an
  /// overrun loses completions for good.
  unsigned depth = 256;
  std::optional<unsigned> budget{};  ///< Completions per turn. Defaults to the core's budget.
  Dispatch dispatch = Dispatch::pool;
  bool may_block = false;  ///< If set, creation fails unless the handler would run on a worker.

  // Set at most one of these three to choose the core. By default, cqrt picks the core with the
  // fewest queues among those near the device.
  std::string group{};
  std::optional<unsigned> core{};
  QueueRef with{};  ///< Use that queue's core. The two queues' callbacks never overlap.

  /// The handler. A queue with neither this nor `on_entries` is a wait object, which you read with
  /// QueueRef::wait.
  std::function<void(Batch)> on_completions{};
  /// Reports a CQ overrun, a failed QP, a dead device or a callback that threw. If this is empty,
  /// cqrt logs those errors.
  std::function<void(const Error&)> on_error{};
  /// Runs once, after all other callbacks. An error means that cqrt could not destroy the CQ yet,
  /// and will do so once it can, if the provider allows a second try. EBUSY means that QPs still
  /// use the CQ, and ETIMEDOUT that the host has read one of the CQ's async events and has not
  /// acked it.
  std::function<void(std::error_code)> on_closed{};

  /// Lets an idle core of the same group run the queue's callbacks while its own core cannot keep
  /// up. They still run one at a time and in order, but must not use state that belongs to one
  /// core. Queues made `with` each other move together, and only if all of them are movable. If
  /// cqrt chooses the core, it takes the one with the least measured load. A queue with
  /// Dispatch::parallel, or on a core that the host drives, is placed so but never moves.
  /// Nor does a queue move between cores that share a pool.
  ///
  /// The queue goes home after 5 ms without work, when the borrower gets busy, and when it closes.
  /// It moves only between handler calls, so a callback that is stuck on the borrower holds it up.
  /// The `on_turn` of both cores follows each call.
  bool movable = false;
  /// For a wait object: the thread in `wait` polls the CQ itself, and the kernel wakes it with no
  /// thread between. The queue gets a completion channel of its own, which costs an fd, and up to
  /// 32 such queues share a second fd. The waiter never spins, whatever the wait mode. While no
  /// thread waits, completions stay in the CQ.
  bool direct = false;

  /// The handler, in place of `on_completions`, for entries that are read in the CQ and not copied.
  /// Destroy or reset a QP of such a queue only through `release`, or after a `retire` that had no
  /// error.
  std::function<void(Entries)> on_entries{};
  /// For `on_entries`: asks the adapter for the time of each completion. The stats then show how
  /// long completions wait in the CQ. It is no error if the adapter has no timestamps.
  bool timestamps = false;
};

}  // namespace cqrt
