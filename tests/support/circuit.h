#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {

/// A queue that stays hot, because its handler posts a write for each that completes. It works on
/// any device. Lifetime: declare it after the rig, and after all that `extra` uses.
class Circuit {
 public:
  /// `extra` runs at the start of each call of the handler.
  Circuit(const Rig& rig, QueueOptions options, std::function<void(Batch)> extra = {})
      : queue(rig.queue(with_handler(std::move(options), std::move(extra)))), link(queue.cq()) {}
  Circuit(const Circuit&) = delete;
  Circuit& operator=(const Circuit&) = delete;
  ~Circuit() {
    stop();
    // The QP must outlive a handler that is still posting.
    Journal<bool> passed;
    if (!queue.post([&] { passed.add(true); })) static_cast<void>(passed.reaches(1));
  }

  void start(unsigned outstanding = 8) {
    running_ = true;
    queue.post([this, outstanding] { post(outstanding); });
  }
  void stop() { running_ = false; }
  /// Stops, and returns whether every write was then handled, once and in order.
  [[nodiscard]] bool drains() {
    stop();
    Journal<bool> passed;
    return !queue.post([&] { passed.add(true); }) && passed.reaches(1) && sequence.reaches(posted_);
  }
  /// Waits until that many more writes have been handled.
  [[nodiscard]] bool goes_on(std::uint64_t writes = 200) const {
    const std::uint64_t goal = sequence.count() + writes;
    return eventually([&] { return sequence.count() >= goal; });
  }
  [[nodiscard]] std::uint64_t posted() const { return posted_; }

  Sequence sequence;

 private:
  QueueOptions with_handler(QueueOptions options, std::function<void(Batch)> extra) {
    options.on_completions = [this, extra = std::move(extra)](Batch batch) {
      if (extra) extra(batch);
      sequence.take(batch);
      if (running_) post(batch.size());
    };
    return options;
  }
  void post(std::size_t count) {
    for (; count != 0 && link.write(posted_) == 0; --count) ++posted_;
  }

  std::atomic<bool> running_ = false;
  std::atomic<std::uint64_t> posted_ = 0;

 public:
  Queue queue;
  Link link;
};

}  // namespace cqrt::test
