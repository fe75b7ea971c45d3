#pragma once

#include <cqrt/connections.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "runtime/base/prefetch.h"
#include "runtime/connection/endpoint_state.h"
#include "runtime/connection/recipient.h"
#include "runtime/connection/work_queue.h"
#include "runtime/delivery/callback_scope.h"

namespace cqrt::detail {

class QpPool;
class SrqPool;

/// An endpoint that SharedQueues has opened. Only cqrt posts to its QP, so it knows the room there.
///
/// Thread: any, but the `on_` calls belong to the queue's callbacks.
class SharedEndpoint final : public EndpointState {
 public:
  /// What an endpoint asks of its queue, in that queue's callbacks.
  class Home {
   public:
    /// Its QP is gone, and so are that QP's entries.
    virtual void remove(SharedEndpoint& endpoint) noexcept = 0;

   protected:
    ~Home() = default;
  };

  struct Shape {
    unsigned sends = 0;
    unsigned receives = 0;  ///< Its own.
    ibv_qp_cap limits{};
    bool chains = true;
    bool signals_selectively = true;
  };

  using OnMessage = std::function<void(const Endpoint&, Message)>;

  SharedEndpoint(Parts parts, Home& home, const Shape& shape, OnMessage on_message);

  // Before it is shared with the queue. Call at most one of the first two, and then the third.
  void receive_from(std::shared_ptr<SrqPool> pool, ReturnTray& tray);
  void receive_from(std::shared_ptr<QpPool> pool);
  void keep_itself() noexcept;

  /// Its share of the CQ.
  [[nodiscard]] unsigned entries() const { return entries_; }
  [[nodiscard]] Recipient& recipient() { return recipient_; }
  /// Whether that buffer is one of the endpoint's own.
  [[nodiscard]] bool owns(std::uint64_t buffer) const;

  int post(Operation& operation, const ibv_send_wr& request, Time deadline) noexcept override;
  int post(Operation& operation, const ibv_recv_wr& request, Time deadline) noexcept override;
  void close() noexcept override;

  /// Starts to fetch what an entry and a post need. It reads nothing.
  [[gnu::always_inline]] void prefetch_data_path() const {
    const auto* const bytes = reinterpret_cast<const std::byte*>(this);
    prefetch(std::span(bytes, 1));
    prefetch(
        std::span(reinterpret_cast<const std::byte*>(&next),
                  reinterpret_cast<const std::byte*>(&recipient_) + Recipient::data_path_bytes));
  }

  /// For the queue's callbacks, and only as a hint. It may be null.
  [[nodiscard]] const Posting* oldest_send() const { return sends_.oldest(); }

  /// Returns false if the entry names none of its outstanding operations.
  bool on_operation(const ibv_wc& entry, CallbackScope& scope, FirstException& thrown);
  void on_receive(const ibv_wc& entry, CallbackScope& scope, FirstException& thrown);

  SharedEndpoint* next = nullptr;  ///< Its queue's, as is the next.
  unsigned place = 0;

 private:
  using Sends = WorkQueue<ibv_send_wr>;
  using Receives = WorkQueue<ibv_recv_wr>;

  class Flush final : public Deferred {
   public:
    explicit Flush(SharedEndpoint& endpoint) : endpoint_(endpoint) {}
    void catch_up() noexcept override { endpoint_.flush(); }

   private:
    SharedEndpoint& endpoint_;
  };

  void read(EndpointStats& into) const override;
  void stop_posting() noexcept override;
  std::optional<Survey> survey() override;
  void wind_up(FirstException& thrown) noexcept override;
  void drop_callbacks() noexcept override { on_message_ = nullptr; }

  // These are in shared_endpoint_posts.cc.
  template <typename Request>
  int prepare(Operation& operation, const Request& request, Time deadline, unsigned most_buffers);
  template <typename Request>
  int post_now(WorkQueue<Request>& queue, Posting& posting, Time deadline) noexcept;
  int post_any(Operation& operation, const ibv_send_wr& request, Time deadline) noexcept;
  int add_to_chain(CallbackScope& scope, Posting& posting, Time deadline) noexcept;
  int finish_post(bool chain_is_full, Time deadline) noexcept;
  void flush() noexcept;

  bool proves_earlier_sends(const ibv_wc& failed, bool in_order);
  void complete_sends(Sends::Completed completed, const ibv_wc& entry, FirstException& thrown);
  template <typename Request>
  void finish(Posting& posting, ibv_wc& completion, FirstException& thrown) noexcept;
  template <typename Request>
  void give_up(WorkQueue<Request>& queue, FirstException& thrown) noexcept;
  void on_failed_receive(const ibv_wc& entry);
  void shut_down_if_refused();

  const Consumer& consumer_;
  const unsigned chain_limit_;
  const unsigned forced_flags_;
  const unsigned send_buffers_;  // The most for one request, as are the next two.
  const unsigned inline_bytes_;
  const unsigned receive_buffers_;
  bool send_failed_ = false;      // The queue's callbacks', as are the next two.
  bool qp_failed_first_ = false;  // Some providers refuse, for that reason, what others flush.
  bool refusal_told_ = false;
  Flush flush_{*this};
  Sends sends_;

  const std::unique_ptr<Receives> receives_;  // Null unless the host posts them, as Operations.
  QpPool* own_pool_ = nullptr;  // The recipient owns it. Null once the endpoint has ended.
  OnMessage on_message_;
  Endpoint handle_;  // Owns this object until it has ended.
  Recipient recipient_;

  Home& home_;
  const unsigned entries_;
};

}  // namespace cqrt::detail
