#pragma once

// The completion bookkeeping of a server with many connections: CQs that cannot overrun, receives
// that refill themselves, and posts that wait for room. The host keeps rdma_cm, its protocol and
// the buffers that it sends from.

#include <cqrt/coroutine.h>
#include <cqrt/device.h>
#include <cqrt/error.h>
#include <cqrt/operation.h>
#include <cqrt/queue.h>
#include <cqrt/runtime.h>
#include <cqrt/task.h>
#include <cqrt/timer.h>
#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace cqrt {

namespace detail {
class QueueDirectory;
class Recipient;
class SrqPool;
struct Access;
}  // namespace detail

/// A message that has arrived. It owns the receive buffer, uncopied, and gives it back when it is
/// dropped. While you hold it, no other message can arrive in that buffer.
///
/// Thread: move or drop it on any thread. Lifetime: may outlive its endpoint and the Runtime, but
/// not the PD of its buffer.
class Message {
 public:
  Message() = default;
  Message(Message&& other) noexcept
      : recipient_(std::exchange(other.recipient_, nullptr)),
        buffer_(std::exchange(other.buffer_, {})),
        completion_(other.completion_) {}
  Message& operator=(Message&& other) noexcept {
    if (this == &other) return *this;
    if (recipient_ != nullptr) give_back();
    recipient_ = std::exchange(other.recipient_, nullptr);
    buffer_ = std::exchange(other.buffer_, {});
    completion_ = other.completion_;
    return *this;
  }
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  ~Message() {
    if (recipient_ != nullptr) give_back();
  }

  explicit operator bool() const noexcept { return recipient_ != nullptr; }

  /// What the peer sent, aligned to 64 bytes. You may write to it. It is empty for an RDMA write
  /// with immediate data.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return {reinterpret_cast<std::byte*>(buffer_.addr), buffer_.length};
  }
  /// The same bytes with their key, to send from. Keep the message until that send completes.
  [[nodiscard]] ibv_sge buffer() const noexcept { return buffer_; }
  /// The receive's completion, for fields such as `imm_data`. Its `wr_id` is cqrt's own.
  [[nodiscard]] const ibv_wc& completion() const noexcept { return completion_; }

 private:
  friend class detail::Recipient;
  Message(detail::Recipient& recipient, ibv_sge buffer, const ibv_wc& completion) noexcept
      : recipient_(&recipient), buffer_(buffer), completion_(completion) {}

  void give_back() noexcept;

  detail::Recipient* recipient_ = nullptr;
  ibv_sge buffer_{};
  ibv_wc completion_{};
};

struct SharedReceivesOptions {
  unsigned buffers = 4096;
  unsigned size = 4096;  ///< Of each buffer. A longer message closes the endpoint that it came to.
  std::string name{};    ///< For logs, errors and statistics.
};

/// An SRQ and its registered memory. It refills itself, in lists, as Messages are dropped. If it
/// runs low, it counts that, and logs which endpoint holds the most messages.
///
/// At most half of the device's largest CQ are posted at a time, and other buffers are spares. A
/// buffer whose receive never completes is lost, though it counts as posted. That happens if its CQ
/// fails, and on Soft-RoCE if a peer dies part-way through a message of several packets.
///
/// Thread: any. Lifetime: a copyable handle that may outlive the Runtime. The SRQ and the memory
/// last until every handle and Message is gone and every endpoint on it has closed. Keep the PD
/// until then.
class SharedReceives {
 public:
  SharedReceives() = default;
  /// Throws Error, with EOPNOTSUPP if the device has no SRQs.
  SharedReceives(const Device& device, ibv_pd* pd, const SharedReceivesOptions& options = {});

  explicit operator bool() const noexcept { return state_ != nullptr; }
  [[nodiscard]] SharedReceivesStats stats() const noexcept;

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::SrqPool> state_;
};

/// The callbacks, except `create_qp`, run where the handler of the endpoint's queue would, one at a
/// time. What they capture must live until `on_closed` has returned. After that, cqrt destroys
/// them.
struct EndpointOptions {
  std::string name{};  ///< For logs and errors.
  /// How many sends, reads and writes the device has at a time. Further ones wait their turn.
  unsigned sends = 64;
  /// How many receives of its own the QP has. With `on_message`, cqrt provides their buffers and
  /// keeps them posted. Without it, you post them as Operations. Ignored with `shared_receives`.
  unsigned receives = 16;
  SharedReceives shared_receives{};  ///< If set, messages arrive there, and go to `on_message`.

  /// Creates the QP, or returns null with errno set. It runs once, inside `open`. cqrt has filled
  /// in the type, the CQs, the SRQ and the sizes. You may set `qp_context`, and raise
  /// `cap.max_inline_data` and the two limits on `ibv_sge`s.
  std::function<ibv_qp*(ibv_qp_init_attr& attributes)> create_qp{};
  /// ibv_destroy_qp, or a function that calls rdma_destroy_qp.
  std::function<void(ibv_qp*)> destroy_qp{};
  /// Gets each message, in order, including those that arrived just before a close.
  std::function<void(const Endpoint& from, Message message)> on_message{};
  /// Runs once, after the endpoint's other callbacks and its last `on_complete`.
  std::function<void()> on_closed{};

  unsigned message_size = 4096;  ///< Of each buffer, for `on_message` with receives of its own.
  /// Sends that are posted in the callbacks of the endpoint's queue go out together, when there are
  /// 16 or the callbacks return. Another thread's post can pass them meanwhile. Turn this off if a
  /// callback may block after it has posted.
  bool chain = true;
};

/// All but the last two have the meaning that they have in QueueOptions.
struct SharedQueuesOptions {
  std::string name{};  ///< The queues are named NAME-0, NAME-1 and so on.
  std::string group{};
  Dispatch dispatch = Dispatch::pool;  ///< Not `parallel`.
  bool movable = false;
  bool may_block = false;
  std::optional<unsigned> core{};
  /// The `on_error` of every queue, so it may run on several threads at once.
  std::function<void(const Error&)> on_error{};
  /// Runs once, after all other callbacks, when every endpoint and queue has closed after `close`.
  /// If there is no queue to wait for, it runs inside `close`.
  std::function<void()> on_closed{};
};

/// Owns the queues that many endpoints share. It reserves room on a CQ for all that an endpoint can
/// have outstanding, so no CQ can overrun, and it adds a queue when the others are full.
/// A new CQ has room for 1,024 requests at first, and for up to 65,536 as its core fills. The
/// queues refuse `resize`, and stay for later endpoints. Movable queues, or those in a pool of
/// several workers, are spread over at least four CQs a core, so that they can run side by side.
///
/// A queue that is closed, overruns or loses its device closes with all its endpoints.
///
/// Thread: any, its callbacks included. Lifetime: may outlive the Runtime. Destroying it or
/// assigning to it closes it, and then waits for `on_closed`, except inside any of cqrt's callbacks
/// and for cores that the host drives.
class SharedQueues {
 public:
  SharedQueues() = default;
  /// Creates no queue yet. Throws Error.
  SharedQueues(Runtime& runtime, const Device& device, SharedQueuesOptions options = {});
  SharedQueues(SharedQueues&&) noexcept = default;
  SharedQueues& operator=(SharedQueues&& other) noexcept;
  SharedQueues(const SharedQueues&) = delete;
  SharedQueues& operator=(const SharedQueues&) = delete;
  ~SharedQueues();

  /// Makes an endpoint on the least loaded core, and posts its receives, so that you can connect
  /// its QP next. On failure it throws Error, or what `create_qp` threw. It has then passed any QP
  /// that was created to `destroy_qp`, on the calling thread, and `on_closed` does not run.
  ///
  /// A QP in RESET takes no receives, so one with receives of its own is moved to INIT on port 1.
  /// Your own move to INIT still works afterwards.
  Endpoint open(EndpointOptions options) const;  // NOLINT(modernize-use-nodiscard): it stays open.

  /// The queues that are open now, oldest first.
  [[nodiscard]] std::vector<QueueRef> queues() const;

  /// Closes every endpoint and then the queues, losing no completion. Returns at once.
  void close() const noexcept;

 private:
  std::shared_ptr<detail::QueueDirectory> state_;
};

}  // namespace cqrt
