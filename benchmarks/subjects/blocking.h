#pragma once

#include <cqrt/testing.h>

#include <cerrno>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "benchmarks/measure/threads.h"
#include "benchmarks/subjects/bare_verbs.h"

namespace cqrt::bench {

enum class Channels { shared, one_per_cq };

/// The baselines `manpage` and `thread-per-cq`: each channel has a thread that runs the loop of
/// ibv_get_cq_event(3). It blocks in the read itself, with no poll(2) in front, batches its acks as
/// the page advises, arms, and drains the CQ.
template <class F>
class Blocking final : public Subject<F> {
 public:
  Blocking(Setup setup, Channels channels) : setup_(std::move(setup)), sharing_(channels) {}
  Blocking(const Blocking&) = delete;
  Blocking& operator=(const Blocking&) = delete;
  ~Blocking() override { stop(); }

  ibv_cq* add(F& flow, unsigned core) override {
    if (channels_.empty() || sharing_ == Channels::one_per_cq) {
      channels_.push_back(create_channel(setup_));
    }
    Queue& queue = queues_.emplace_back(Queue{.flow = &flow});
    queue.cq = create_cq(setup_, core, flow.depth(), channels_.back().get(), &queue);
    arm(queue.cq.get());
    return queue.cq.get();
  }

  void start() override {
    for (const auto& channel : channels_) {
      threads_.start(setup_.waiter_cpu(), [this, channel = channel.get()] { run(channel); });
    }
    threads_.wait_until_running();
  }

  void close(Sample& sample) override {
    stop();
    count_failure(sample, threads_.failure());
    for (const Queue& queue : queues_) count_events(sample, queue.events, queue.ack_calls);
  }

 private:
  struct Queue {
    F* flow = nullptr;
    Owned<ibv_cq> cq{nullptr, nullptr};
    unsigned unacked = 0;
    std::uint64_t events = 0;
    std::uint64_t ack_calls = 0;
  };

  static void ack(Queue& queue) {
    testing::ack_cq_events(queue.cq.get(), std::exchange(queue.unacked, 0));
    ++queue.ack_calls;
  }

  void run(ibv_comp_channel* channel) const {
    AlignedVector<ibv_wc> buffer(setup_.config.budget);
    while (!threads_.stopping()) {
      ibv_cq* cq = nullptr;
      void* cq_context = nullptr;
      if (testing::get_cq_event(channel, &cq, &cq_context) != 0) {
        if (errno == EINTR || errno == EAGAIN) continue;
        fail_call("ibv_get_cq_event", errno);
      }
      Queue& queue = *static_cast<Queue*>(cq_context);
      ++queue.events;
      if (++queue.unacked >= setup_.config.ack_batch) ack(queue);
      arm(cq);
      while (!threads_.stopping()) {
        const Completions completions = poll(cq, buffer);
        if (completions.empty()) break;
        queue.flow->handle(completions);
      }
    }
  }

  void stop() {
    // The group interrupts a read that has begun, and this ends one that is about to.
    for (const auto& channel : channels_) unblock(channel.get());
    threads_.stop();
    for (Queue& queue : queues_) {
      if (queue.unacked > 0) ack(queue);
    }
  }

  Setup setup_;
  Channels sharing_;
  std::vector<Owned<ibv_comp_channel>> channels_;
  std::deque<Queue> queues_;
  ThreadGroup threads_;
};

}  // namespace cqrt::bench
