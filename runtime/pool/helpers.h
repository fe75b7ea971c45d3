#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/base/lists.h"

namespace cqrt::detail {

/// The workers that take TBB's tasks on behalf of cqrt::parallel. A helper waits for a task group
/// that one deferred task holds open, steals meanwhile, and returns when that task is dropped.
///
/// Thread: any. All is seq_cst: a helper takes its place and then looks for a reason to leave,
/// while whoever makes such a reason then looks at the places.
class Helpers {
 public:
  explicit Helpers(std::size_t workers);
  ~Helpers();

  /// Wake the idle workers afterwards. `core` is the one that the caller works for.
  void invite(unsigned core);
  void end_invitation();
  [[nodiscard]] bool invited() const { return invitations_.load() != 0; }
  /// That of the latest invitation. Relaxed: `invited` comes first.
  [[nodiscard]] unsigned core() const { return core_.load(std::memory_order_relaxed); }

  /// For a worker, in its arena and outside any isolation. Returns when the last invitation has
  /// ended or the worker is dismissed, and at once if it is `needed` elsewhere.
  void help(std::size_t worker, const std::function<bool()>& needed);
  /// For a worker, before it leaves its arena.
  void leave_arena(std::size_t worker);
  /// Has each helper return as soon as it has finished its task. Nobody knows which will be first,
  /// and those that turn out not to be needed come back.
  void dismiss_all() noexcept;

 private:
  struct Place;

  static void dismiss(Place& place) noexcept;

  std::vector<std::unique_ptr<Place>> places_;
  alignas(cache_line) std::atomic<unsigned> invitations_ = 0;
  std::atomic<unsigned> helping_ = 0;
  std::atomic<unsigned> core_ = 0;
};

}  // namespace cqrt::detail
