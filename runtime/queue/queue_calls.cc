// A queue's posts and fences. Each is one object, which the caller allocates and which then travels
// by the core to the handler's thread. So only the caller can run out of memory, and it is told.

#include <memory>
#include <utility>

#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

class QueueState::Post : public Consumer::Callback, public Mail {
 public:
  Post(QueueState& queue, std::function<void()> function)
      : Callback(queue.consumer, queue.shared_from_this(), std::move(function)) {
    lane = &queue.lane_;
  }

  void deliver() noexcept override {
    const std::shared_ptr<QueueState> queue = shared_queue();
    queue->consumer.run_in_order(std::unique_ptr<Callback>(this), queue->home().activity());
    queue->release(Hold::call);
  }

 protected:
  /// A share of its own, since running the callback deletes this object.
  [[nodiscard]] std::shared_ptr<QueueState> shared_queue() const {
    return std::static_pointer_cast<QueueState>(owner());
  }
};

class QueueState::Fence final : public Post, private Milestone {
 public:
  Fence(QueueState& queue, std::function<void()> function, bool on_core)
      : Post(queue, std::move(function)), on_core_(on_core) {}

 private:
  // The hold keeps the queue on its core.
  void deliver() noexcept override { shared_queue()->poller->after_polling(*this); }

  void pass() noexcept override {
    const std::shared_ptr<QueueState> queue = shared_queue();
    if (queue->consumer.waiters() != nullptr && !std::exchange(polled_, true)) {
      return queue->poller->after_taking(*this);
    }
    if (on_core_) {
      run(queue->home().activity());
    } else {
      queue->consumer.run_in_order(std::unique_ptr<Callback>(this), queue->home().activity());
    }
    queue->release_waiters();
    queue->release(Hold::call);
  }

  const bool on_core_;
  bool polled_ = false;
};

bool QueueState::post(std::function<void()> callback) {
  auto post = std::make_unique<Post>(*this, std::move(callback));
  if (!lifecycle.try_hold(Hold::call)) return false;
  home_->mailbox().send(*post.release());  // A core outlives its open queues.
  return true;
}

bool QueueState::fence(std::function<void()> callback, bool on_core) {
  std::unique_ptr<Post> fence = std::make_unique<Fence>(*this, std::move(callback), on_core);
  if (!lifecycle.try_hold(Hold::call)) return false;
  retain_waiters();
  home_->mailbox().send(*fence.release());
  return true;
}

}  // namespace cqrt::detail
