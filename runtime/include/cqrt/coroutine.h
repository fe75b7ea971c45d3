#pragma once

// co_await for the requests of an Endpoint, from a coroutine of any type.
//
// Thread: you may await on any thread. The coroutine resumes where the queue's handler would run.
// If the request is refused, the coroutine does not suspend, and continues on the same thread.
// Lifetime: the Endpoint handle and the buffers must live until the coroutine resumes. Do not
// destroy it while it is suspended. To cancel the wait, close the endpoint, which resumes it.

#include <cqrt/operation.h>
#include <infiniband/verbs.h>

#include <concepts>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <system_error>
#include <utility>

namespace cqrt {

namespace detail {

class StartedReceive;

inline ibv_wc refusal(std::error_code error) noexcept {
  ibv_wc completion{};
  const bool closing = error == std::errc::operation_canceled;
  completion.status = closing ? IBV_WC_WR_FLUSH_ERR : IBV_WC_GENERAL_ERR;
  completion.vendor_err = static_cast<std::uint32_t>(error.value());
  return completion;
}

}  // namespace detail

/// Where in the peer's memory a read or a write goes.
struct RemoteBuffer {
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
};

/// Posts its request when it is awaited, and yields the completion. It lives in the coroutine's
/// frame, so it allocates nothing.
///
/// If the post is refused, the completion has an errno value in `vendor_err`. Its status is
/// IBV_WC_WR_FLUSH_ERR if the endpoint is closing, and IBV_WC_GENERAL_ERR otherwise.
template <typename Request>
class [[nodiscard]] Awaitable final : private Operation {
 public:
  /// If `buffer` is given, it replaces the request's `sg_list`.
  Awaitable(const Endpoint& endpoint, const Request& request,
            std::optional<ibv_sge> buffer = {}) noexcept
      : target_(&endpoint), request_(request), buffer_(buffer) {}

  /// A send, read or write of one buffer.
  Awaitable(const Endpoint& endpoint, ibv_wr_opcode opcode, ibv_sge buffer,
            RemoteBuffer remote) noexcept requires std::same_as<Request, ibv_send_wr>
      : target_(&endpoint), buffer_(buffer) {
    // In halves, which compilers clear with a few stores and not with a slow string instruction.
    constexpr std::size_t half = sizeof(request_) / 2;
    std::memset(&request_, 0, half);
    std::memset(reinterpret_cast<std::byte*>(&request_) + half, 0, sizeof(request_) - half);
    request_.opcode = opcode;
    request_.wr.rdma = {remote.address, remote.rkey};
  }

  /// The same request with a deadline, as in Endpoint::post. A duration counts from this call.
  Awaitable within(Endpoint::Deadline deadline) const noexcept {
    Awaitable limited = *this;
    limited.deadline_ = deadline;
    return limited;
  }

  bool await_ready() const noexcept { return false; }

  bool await_suspend(std::coroutine_handle<> coroutine) noexcept {
    coroutine_ = coroutine;
    if (buffer_) {
      request_.sg_list = &*buffer_;
      request_.num_sge = buffer_->length == 0 ? 0 : 1;  // Some adapters take 0 bytes for 2 GiB.
    }
    const std::error_code error = target_->post(*this, request_, deadline_);
    if (!error) return true;  // Another thread may have resumed the coroutine and freed `this`.
    completion_ = detail::refusal(error);
    return false;
  }

  ibv_wc await_resume() const noexcept { return completion_; }

 private:
  void on_complete(const ibv_wc& completion) override {
    completion_ = completion;
    coroutine_.resume();
  }

  const Endpoint* target_;
  Request request_;
  std::optional<ibv_sge> buffer_;
  Endpoint::Deadline deadline_;
  std::coroutine_handle<> coroutine_;
  ibv_wc completion_{};
};

/// A receive that start_receive has posted. Awaiting it yields the completion, as for an Awaitable,
/// and does not suspend if that has already come.
///
/// Lifetime: if you drop it before the receive has completed, the endpoint closes, since verbs
/// cannot take a request back. The buffer must then live until the endpoint's `on_closed`.
class [[nodiscard]] PendingReceive {
 public:
  PendingReceive(PendingReceive&& other) noexcept
      : receive_(std::exchange(other.receive_, nullptr)) {}
  PendingReceive& operator=(PendingReceive&& other) noexcept {
    PendingReceive taken(std::move(other));
    std::swap(receive_, taken.receive_);
    return *this;
  }
  PendingReceive(const PendingReceive&) = delete;
  PendingReceive& operator=(const PendingReceive&) = delete;
  ~PendingReceive();

  /// Gives the receive a deadline, as in Endpoint::post. A duration counts from this call.
  PendingReceive& within(Endpoint::Deadline deadline) & noexcept;
  PendingReceive within(Endpoint::Deadline deadline) && noexcept {
    return std::move(within(deadline));
  }

  auto operator co_await() const noexcept { return Awaiter{this}; }

 private:
  friend PendingReceive start_receive(const Endpoint& endpoint, ibv_sge into) noexcept;

  struct Awaiter {
    // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the compiler needs a member.
    bool await_ready() const noexcept { return false; }
    bool await_suspend(std::coroutine_handle<> coroutine) const noexcept {
      return pending->suspend(coroutine);
    }
    ibv_wc await_resume() const noexcept { return pending->completion(); }

    const PendingReceive* pending;
  };

  PendingReceive(const Endpoint& endpoint, ibv_sge into) noexcept;
  [[nodiscard]] bool suspend(std::coroutine_handle<> coroutine) const noexcept;
  [[nodiscard]] ibv_wc completion() const noexcept;

  detail::StartedReceive* receive_;  // Null if there was no memory for it.
};

inline Awaitable<ibv_send_wr> send(const Endpoint& endpoint, ibv_sge from) noexcept {
  return {endpoint, IBV_WR_SEND, from, {}};
}

inline Awaitable<ibv_recv_wr> receive(const Endpoint& endpoint, ibv_sge into) noexcept {
  return {endpoint, ibv_recv_wr{}, into};
}

/// Posts a receive now, to be awaited later. Call it before you send the request that the receive
/// is for: a message that finds no receive makes its sender wait, by default for 655 ms.
inline PendingReceive start_receive(const Endpoint& endpoint, ibv_sge into) noexcept {
  return {endpoint, into};
}

inline Awaitable<ibv_send_wr> read(const Endpoint& endpoint, ibv_sge into,
                                   RemoteBuffer from) noexcept {
  return {endpoint, IBV_WR_RDMA_READ, into, from};
}

inline Awaitable<ibv_send_wr> write(const Endpoint& endpoint, ibv_sge from,
                                    RemoteBuffer into) noexcept {
  return {endpoint, IBV_WR_RDMA_WRITE, from, into};
}

/// Posts any other ibv_send_wr or ibv_recv_wr, such as one with several buffers, immediate data or
/// an atomic. Its `sg_list` must live until the coroutine resumes.
template <typename Request>
Awaitable<Request> submit(const Endpoint& endpoint, const Request& request) noexcept {
  return {endpoint, request};
}

}  // namespace cqrt
