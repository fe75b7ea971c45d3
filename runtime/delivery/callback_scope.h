#pragma once

#include <utility>

#include "runtime/base/lists.h"

namespace cqrt::detail {

class Consumer;

/// Work that is cheaper when it is done once, after a queue's callback has returned.
class Deferred {
 public:
  Deferred() = default;
  Deferred(const Deferred&) = delete;
  Deferred& operator=(const Deferred&) = delete;

  /// Calls none of the host's code.
  virtual void catch_up() noexcept = 0;

  Deferred* next = nullptr;
  bool listed = false;

 protected:
  ~Deferred() = default;
};

/// Spans a callback of a queue. Code that finds the queue's scope on its own thread may use what
/// belongs to that queue's callbacks with no lock. A plain handler has none, which saves it the
/// cost.
///
/// Thread: the one that made it.
class CallbackScope {
 public:
  explicit CallbackScope(const Consumer& consumer)
      : consumer_(consumer), outer_(std::exchange(innermost(), this)) {}
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope() {
    catch_up();
    innermost() = outer_;
  }

  /// Null if the calling thread is in no scope.
  static CallbackScope* current() { return innermost(); }
  /// Null unless the calling thread is in one of that consumer's callbacks.
  static CallbackScope* of(const Consumer& consumer) {
    CallbackScope* const scope = innermost();
    return scope != nullptr && &scope->consumer_ == &consumer ? scope : nullptr;
  }

  [[nodiscard]] const Consumer& consumer() const { return consumer_; }

  /// `work` must live until it has run.
  void defer(Deferred& work) {
    if (work.listed) return;
    work.listed = true;
    deferred_.push(work);
  }
  void catch_up() noexcept {
    while (Deferred* const work = deferred_.pop()) {
      work->listed = false;
      work->catch_up();
    }
  }

 private:
  static CallbackScope*& innermost() {
    // In the default model, each post would pay for a call, and for the registers that it needs.
    [[gnu::tls_model("initial-exec")]] thread_local constinit CallbackScope* scope = nullptr;
    return scope;
  }

  const Consumer& consumer_;
  CallbackScope* const outer_;  // A callback may take a turn of a host's core.
  Fifo<Deferred> deferred_;
};

}  // namespace cqrt::detail
