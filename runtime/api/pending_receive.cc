// A receive that is posted before it is awaited, as <cqrt/coroutine.h> declares it.

#include <cqrt/coroutine.h>

#include <atomic>
#include <cerrno>
#include <new>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/connection/endpoint_state.h"

namespace cqrt {
namespace detail {

/// It is not in the coroutine's frame, since a coroutine whose send has failed returns without
/// awaiting it. Each thread keeps some that are spent, so that a steady flow allocates nothing.
class StartedReceive final : public Operation {
 public:
  /// Null if there is no memory.
  static StartedReceive* start(const Endpoint& endpoint, ibv_sge into) noexcept {
    StartedReceive* const self = spares().take();
    if (self == nullptr) return nullptr;
    self->endpoint_ = endpoint;
    self->stage_.store(Stage::posted, std::memory_order_relaxed);  // The post orders it.
    // Some adapters take 0 bytes for 2 GiB.
    const ibv_recv_wr request{0, nullptr, &into, into.length == 0 ? 0 : 1};
    if (const std::error_code error = endpoint.post(*self, request)) {
      self->completion_ = refusal(error);
      self->stage_.store(Stage::complete);
    }
    return self;
  }

  void set_deadline(Time deadline) {
    if (stage_.load() != Stage::complete) Access::state(endpoint_)->set_deadline(*this, deadline);
  }

  /// False if it has completed.
  bool suspend(std::coroutine_handle<> coroutine) {
    coroutine_ = coroutine;
    Stage expected = Stage::posted;
    return stage_.compare_exchange_strong(expected, Stage::awaited);
  }

  [[nodiscard]] const ibv_wc& completion() const { return completion_; }

  void drop() {
    const Endpoint endpoint = std::move(endpoint_);
    const Stage before = stage_.exchange(Stage::dropped);
    if (before == Stage::complete) return spares().keep(this);
    endpoint.close();
  }

 private:
  enum class Stage { posted, awaited, complete, dropped };

  class Spares {
   public:
    Spares() = default;
    Spares(const Spares&) = delete;
    Spares& operator=(const Spares&) = delete;
    ~Spares() {
      while (first_ != nullptr) delete take();
      count_ = most;  // The host's own thread-local objects may still drop one.
    }

    StartedReceive* take() {
      if (first_ == nullptr) return new (std::nothrow) StartedReceive;
      --count_;
      return std::exchange(first_, first_->next_spare_);
    }
    void keep(StartedReceive* spent) {
      if (count_ == most) return delete spent;
      ++count_;
      spent->next_spare_ = std::exchange(first_, spent);
    }

   private:
    static constexpr unsigned most = 256;

    StartedReceive* first_ = nullptr;
    unsigned count_ = 0;
  };

  static Spares& spares() {
    thread_local Spares spares;
    return spares;
  }

  void on_complete(const ibv_wc& completion) override {
    completion_ = completion;
    const Stage before = stage_.exchange(Stage::complete);
    if (before == Stage::awaited) coroutine_.resume();
    if (before == Stage::dropped) spares().keep(this);
  }

  // seq_cst: the completion's exchange pairs with that of the await or the drop.
  std::atomic<Stage> stage_ = Stage::posted;
  Endpoint endpoint_;
  std::coroutine_handle<> coroutine_;
  ibv_wc completion_{};
  StartedReceive* next_spare_ = nullptr;
};

}  // namespace detail

PendingReceive::PendingReceive(const Endpoint& endpoint, ibv_sge into) noexcept
    : receive_(detail::StartedReceive::start(endpoint, into)) {}

PendingReceive::~PendingReceive() {
  if (receive_ != nullptr) receive_->drop();
}

PendingReceive& PendingReceive::within(Endpoint::Deadline deadline) & noexcept {
  if (receive_ != nullptr) receive_->set_deadline(deadline.time);
  return *this;
}

bool PendingReceive::suspend(std::coroutine_handle<> coroutine) const noexcept {
  return receive_ != nullptr && receive_->suspend(coroutine);
}

ibv_wc PendingReceive::completion() const noexcept {
  return receive_ != nullptr ? receive_->completion() : detail::refusal(detail::errno_code(ENOMEM));
}

}  // namespace cqrt
