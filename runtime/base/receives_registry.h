#pragma once

#include <cqrt/stats.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

namespace cqrt::detail {

/// A runtime's SRQs, for its statistics. The host owns them, so this must not.
///
/// Thread: any.
class ReceivesRegistry {
 public:
  /// Runs under the registry's lock, and so never after `remove` has returned.
  using Reader = std::function<void(ListedReceives&)>;

  /// Returns its id.
  std::uint64_t add(Reader reader) {
    const std::lock_guard lock(mutex_);
    readers_.emplace(++last_id_, std::move(reader));
    return last_id_;
  }
  void remove(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    readers_.erase(id);
  }

  void read(Stats& into) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, reader] : readers_) {
      reader(into.shared_receives.emplace_back(ListedReceives{.id = id}));
    }
  }

 private:
  mutable std::mutex mutex_;
  std::uint64_t last_id_ = 0;
  std::map<std::uint64_t, Reader> readers_;
};

}  // namespace cqrt::detail
