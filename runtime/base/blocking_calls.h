#pragma once

#include <functional>
#include <memory>

#include "runtime/base/clock.h"
#include "runtime/base/services.h"

namespace cqrt::detail {

/// Runs calls that may block for ever, as ibv_destroy_cq does while the host sits on an event. One
/// thread does the work; another is started only when all are blocked, so no call holds up the
/// rest, and the surplus ends once the calls have returned.
///
/// Thread: the housekeeping thread's, or its owner's while that is not running.
class BlockingCalls {
 public:
  struct Call {
    std::function<void()> run;  ///< Must own all that it uses: it may outlive the runtime.
    /// Runs on the housekeeping thread, once, if `run` has taken too long. May be empty.
    std::function<void()> on_overdue;
  };

  static constexpr Duration patience = std::chrono::seconds(5);

  explicit BlockingCalls(Services& services);
  BlockingCalls(const BlockingCalls&) = delete;
  BlockingCalls& operator=(const BlockingCalls&) = delete;
  ~BlockingCalls();

  /// `on_thread_start` runs first on each thread, and may outlive the runtime. Throws Error.
  void start(std::function<void()> on_thread_start);
  void submit(Call call);
  /// Call it when a call has returned: the thread of an overdue one is watched no more, and may
  /// end.
  void keep_checking();
  /// Finishes the calls that were submitted, and leaves behind the threads that are overdue.
  void stop();

 private:
  struct Helper;
  struct Shared;

  static void serve(Shared& shared, Helper& self);
  void add_thread();
  bool check();

  Services& services_;
  std::function<void()> on_thread_start_;
  std::shared_ptr<Shared> shared_;
  bool checking_ = false;
};

}  // namespace cqrt::detail
