#pragma once

#include <cqrt/connections.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "runtime/base/counter.h"
#include "runtime/connection/receive_pool.h"
#include "runtime/connection/wr_id.h"
#include "runtime/delivery/callback_scope.h"

namespace cqrt::detail {

class EndpointState;

/// Gathers what a queue's callbacks have to tell a pool, so that they take its lock once a batch.
///
/// Thread: the queue's callbacks.
class ReturnTray final : public Deferred {
 public:
  void add_buffer(std::uint64_t address) {
    returns_.buffers.push(*new (reinterpret_cast<void*>(address)) FreeBuffer);
    ++returns_.count;
  }
  void count_message() {
    ++returns_.entries;
    ++returns_.messages;
  }
  /// For a receive that makes no Message.
  void add_unused(const ibv_wc& completion) {
    ++returns_.entries;
    add_buffer(address_of(completion.wr_id));
  }

  void catch_up() noexcept override {
    if (returns_.count + returns_.entries != 0) pool->settle(std::exchange(returns_, {}));
  }

  ReceivePool* pool = nullptr;

 private:
  Returns returns_;
};

/// An endpoint as the holder of a pool's buffers. It is a part of that endpoint, and keeps it and
/// the pool alive until the last of its Messages is dropped.
///
/// Thread: `make_message` and `leave` in the queue's callbacks; the rest from any.
class Recipient {
 public:
  /// What a message touches is within its first so many bytes.
  static constexpr unsigned data_path_bytes = 40;

  Recipient(EndpointState& endpoint, const Consumer& consumer, const ForkGuard& fork)
      : consumer_(consumer), fork_(fork), endpoint_(endpoint) {}

  /// `tray` is for that pool whenever the endpoint's messages arrive, and lives until `leave`.
  void join(std::shared_ptr<ReceivePool> pool, ReturnTray& tray);
  /// No more messages will come. The tray must be empty.
  void leave() noexcept;

  /// Null before `join` and after `leave`.
  [[nodiscard]] ReturnTray* tray() const { return tray_; }
  [[nodiscard]] const EndpointState& endpoint() const { return endpoint_; }
  /// The pool's next. Needs the pool's mutex.
  [[nodiscard]] const Recipient* next() const { return next_; }
  [[nodiscard]] std::uint64_t messages() const { return messages_.get(); }
  [[nodiscard]] unsigned held() const {
    const std::uint64_t dropped = dropped_here_.get() + dropped_elsewhere_.get();
    return static_cast<unsigned>(std::max(messages(), dropped) - dropped);
  }

  Message make_message(const ibv_wc& completion) {
    messages_.add();
    tray_->count_message();
    // A write uses up a receive, and puts its data somewhere else.
    const bool written = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    return {*this,
            {address_of(completion.wr_id), written ? 0 : completion.byte_len, lkey_},
            completion};
  }

  void give_back(std::uint64_t address) noexcept {
    CallbackScope* const scope = CallbackScope::of(consumer_);
    if (scope == nullptr || tray_ == nullptr) return give_back_from_elsewhere(address);
    dropped_here_.add();
    tray_->add_buffer(address);
    scope->defer(*tray_);
  }

 private:
  /// What is let go of only when the pool's mutex is free again.
  struct Shares {
    std::shared_ptr<EndpointState> endpoint;
    std::shared_ptr<ReceivePool> pool;
  };

  void give_back_from_elsewhere(std::uint64_t address) noexcept;
  /// Needs the pool's mutex.
  Shares part_if_done();

  const Consumer& consumer_;
  ReturnTray* tray_ = nullptr;  // The queue's callbacks', as are the next two counters.
  Counter messages_;
  Counter dropped_here_;
  std::uint32_t lkey_ = 0;
  bool left_ = false;  // Under the pool's mutex, as are the next four.
  Counter dropped_elsewhere_;
  Shares shares_;
  Recipient* next_ = nullptr;
  Recipient** place_ = nullptr;  // What points to it.
  const ForkGuard& fork_;
  EndpointState& endpoint_;
};

}  // namespace cqrt::detail
