#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "benchmarks/measure/clock.h"
#include "benchmarks/measure/result.h"
#include "benchmarks/workload/cache_aligned.h"
#include "benchmarks/workload/fabric.h"
#include "benchmarks/workload/sequence_check.h"

namespace cqrt::bench {

using Completions = std::span<const ibv_wc>;

/// The traffic on one CQ and its handler. Every subject runs the same flows. They are final
/// classes, so a subject that knows the type makes no virtual call.
///
/// Thread: `handle` on one thread at a time; `stop` and the counters on any.
class Flow {
 public:
  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;
  virtual ~Flow() = default;

  virtual void attach(const Endpoint& endpoint);
  virtual void handle(Completions completions) = 0;

  /// The handler posts nothing more.
  void stop() { stopped_.store(true, std::memory_order_relaxed); }

  /// The most completions that can be outstanding.
  [[nodiscard]] unsigned depth() const { return depth_; }
  [[nodiscard]] std::uint64_t posted() const { return posted_.load(std::memory_order_relaxed); }
  /// Pairs with `count_handled`: whatever those handler calls did is visible.
  [[nodiscard]] std::uint64_t handled() const { return handled_.load(std::memory_order_acquire); }

  /// Once no handler can run any more.
  [[nodiscard]] Faults faults() const;
  /// The flow's own calls of ibv_post_send, once no handler can run any more.
  [[nodiscard]] std::uint64_t post_calls() const { return post_calls_.load(); }

 protected:
  explicit Flow(unsigned depth) : depth_(depth), check_(depth) {}

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  SequenceCheck& check() { return check_; }
  [[nodiscard]] bool stopped() const { return stopped_.load(std::memory_order_relaxed); }

  /// A signalled 8-byte RDMA write.
  ibv_send_wr write_request(std::uint64_t number);

  /// Posts a list of `count` signalled requests.
  void post(ibv_send_wr* list, std::uint64_t count) {
    count_posted(count);
    post_calls_.store(post_calls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(endpoint_.qp, list, &refused); error != 0) [[unlikely]] {
      for (; refused != nullptr; refused = refused->next) count_refused();
      fail_to_post(error);
    }
  }
  void fail_to_post(int error);

  // Each counter has one writer at a time, so none needs a locked instruction.
  void count_posted(std::uint64_t count) {
    posted_.store(posted() + count, std::memory_order_relaxed);
  }
  void count_refused() { --posted_; }
  /// The last thing that a handler does. Pairs with `handled`.
  void count_handled(std::uint64_t count) {
    handled_.store(handled_.load(std::memory_order_relaxed) + count, std::memory_order_release);
  }

 private:
  Endpoint endpoint_;
  ibv_sge payload_{};
  unsigned depth_;
  std::atomic<int> post_error_ = 0;
  std::atomic<bool> stopped_ = false;
  SequenceCheck check_;
  alignas(cache_line) std::atomic<std::uint64_t> posted_ = 0;
  std::atomic<std::uint64_t> post_calls_ = 0;
  alignas(cache_line) std::atomic<std::uint64_t> handled_ = 0;
};

using Flows = std::span<const std::unique_ptr<Flow>>;

std::uint64_t total_handled(Flows flows);

/// The rate at which flows handle completions.
class RateMeter {
 public:
  explicit RateMeter(Flows flows) : flows_(flows), handled_at_start_(total_handled(flows)) {}

  /// Millions a second, since the meter was made.
  [[nodiscard]] double mpps() const {
    const std::uint64_t handled = total_handled(flows_) - handled_at_start_;
    return static_cast<double>(handled) / in_microseconds(Clock::now() - start_);
  }

 private:
  Flows flows_;
  std::uint64_t handled_at_start_;
  Time start_ = Clock::now();
};

/// Waits until all that was posted has been handled. Returns how much was still missing when
/// nothing had arrived for `patience`.
std::uint64_t drain(Flows flows, Duration patience);

}  // namespace cqrt::bench
