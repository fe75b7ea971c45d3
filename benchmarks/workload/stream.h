#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <utility>

#include "benchmarks/workload/fields.h"
#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// What a handler does for a batch of so many completions, before it reposts.
using Work = std::function<void(std::uint64_t completions)>;

/// Burns the CPU for that long for each completion. Empty for no time at all.
Work spin_for(Duration each);

enum class Repost { as_list, each };

/// A closed loop: keeps `depth` writes in flight, and reposts one for each completion.
class Stream final : public Flow {
 public:
  explicit Stream(unsigned depth, Work work = {}, Repost repost = Repost::as_list)
      : Flow(depth), work_(std::move(work)), repost_(repost) {}

  void attach(const Endpoint& endpoint) override;

  /// Starts a run of that many messages, from any thread, while none is in flight.
  void start(std::uint64_t messages = std::numeric_limits<std::uint64_t>::max());

  /// `next` runs in the handler when a run has had all of its messages.
  void when_finished(std::function<void()> next) { next_ = std::move(next); }

  void handle(Completions completions) override {
    // A batch is larger than the list only if it repeats entries.
    while (completions.size() > depth()) {
      handle_batch(completions.first(depth()));
      completions = completions.subspan(depth());
    }
    handle_batch(completions);
  }

  /// The same for a single-pass range of at most `depth` entries, which are read in place.
  [[gnu::always_inline]] void handle_entries(auto entries) { handle_batch(entries); }

 private:
  [[gnu::always_inline]] void handle_batch(auto completions) {
    const std::uint64_t lanes = check().lanes();
    ibv_send_wr* const list = requests_.data();
    ibv_send_wr* request = list;
    for (const auto& completion : completions) {
      const std::uint64_t number = wr_id_of(completion);
      if (check().accept(number, status_of(completion))) [[likely]] {
        (request++)->wr_id = number + lanes;
      }
    }
    const std::int64_t arrived = request - list;
    if (work_) work_(arrived);

    const std::uint64_t reposts = std::min<std::uint64_t>(arrived, unposted_);
    const bool running = !stopped() && !check().saw_failure();
    unfinished_ -= arrived;
    if (running && reposts > 0) {
      unposted_ -= reposts;
      if (repost_ == Repost::as_list) {
        list[reposts - 1].next = nullptr;
        post(list, reposts);
        list[reposts - 1].next = list + reposts;
      } else {
        for (ibv_send_wr& single : std::span(list, reposts)) post(&single, 1);
      }
    } else if (running && arrived > 0 && unfinished_ == 0 && next_) {
      next_();
    }
    count_handled(arrived);
  }

  Work work_;
  Repost repost_;
  std::uint64_t unposted_ = 0;
  std::uint64_t unfinished_ = 0;
  AlignedVector<ibv_send_wr> requests_;  // Linked once, so a repost sets only the numbers.
  std::function<void()> next_;
};

}  // namespace cqrt::bench
