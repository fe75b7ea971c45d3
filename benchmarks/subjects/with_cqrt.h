#pragma once

// The subjects that are cqrt, used as a daemon would use it.

#include <cqrt/cqrt.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "benchmarks/measure/threads.h"
#include "benchmarks/subjects/subject.h"
#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// What a subject asks of cqrt.
struct Features {
  bool pooled = false;  ///< The core has a worker on each of the Setup's worker CPUs.
  bool movable = false;
  bool direct = false;
};

/// A core on each CPU of the Setup, with the Setup's workers if it is `pooled`.
Config config_of(const Setup& setup, bool pooled);

/// A runtime with a core on each CPU of a Setup, and its queues.
class CqrtQueues {
 public:
  /// A worker can have its core's CPU only if the process is allowed no CPUs but the workers'.
  CqrtQueues(const Setup& setup, Features features);

  void reserve(std::size_t count) { queues_.reserve(count); }
  /// Without a handler the queue is a wait object.
  QueueRef open(unsigned depth, unsigned core, std::function<void(Batch)> handler);
  /// Adds the name, the features, `on_error` and `on_closed`.
  QueueRef open(QueueOptions options);
  [[nodiscard]] const Core& core(unsigned index) const { return runtime_.cores()[index]; }
  /// How often the open queues have gone from one core to another.
  [[nodiscard]] std::uint64_t moves() const;
  /// Starts to close every queue.
  void begin_closing() const;
  /// Returns when every queue has closed. More may be opened afterwards.
  void close(Sample& sample);

 private:
  void fail(const std::string& text);

  Features features_;
  std::mutex mutex_;
  std::string failure_;
  Runtime runtime_;
  Device device_;
  std::vector<Queue> queues_;
};

/// `cqrt`, `cqrt-event`, `cqrt-busy`, `cqrt-pool`, `cqrt-movable` and `placed`.
template <class F>
class CqrtHandlers final : public Subject<F> {
 public:
  explicit CqrtHandlers(const Setup& setup, Features features = {}) : queues_(setup, features) {}

  [[nodiscard]] const CqrtQueues& queues() const { return queues_; }
  void reserve(std::size_t count) { queues_.reserve(count); }

  ibv_cq* add(F& flow, unsigned core) override {
    const auto handler = [&flow](Batch batch) { flow.handle({batch.begin(), batch.size()}); };
    return queues_.open(flow.depth(), core, handler).cq();
  }
  void start() override {}
  void close(Sample& sample) override { queues_.close(sample); }

 private:
  CqrtQueues queues_;
};

/// cqrt with wait objects: each queue has a thread blocked on it.
class CqrtWaiters final : public Subject<Flow> {
 public:
  CqrtWaiters(Setup setup, Features features)
      : setup_(std::move(setup)), queues_(setup_, features) {}
  CqrtWaiters(const CqrtWaiters&) = delete;
  CqrtWaiters& operator=(const CqrtWaiters&) = delete;
  ~CqrtWaiters() override { queues_.begin_closing(); }

  ibv_cq* add(Flow& flow, unsigned core) override;
  void start() override;
  void close(Sample& sample) override;

 private:
  void run(const QueueRef& queue, Flow& flow) const;

  Setup setup_;
  CqrtQueues queues_;
  std::vector<std::pair<QueueRef, Flow*>> waiters_;
  ThreadGroup threads_;
};

}  // namespace cqrt::bench
