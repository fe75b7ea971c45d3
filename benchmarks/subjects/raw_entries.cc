#include <cerrno>
#include <cstdlib>
#include <iterator>
#include <utility>
#include <vector>

#include "benchmarks/measure/threads.h"
#include "benchmarks/subjects/bare_verbs.h"
#include "benchmarks/subjects/entries.h"

namespace cqrt::bench {
namespace {

/// A poll that has begun. It is its own iterator and entry, so that a loop over it compiles to a
/// plain loop of ibv_next_poll.
class OpenPoll {
 public:
  /// Sets `error` if a step fails.
  OpenPoll(ibv_cq_ex* cq, unsigned budget, int& error) : cq_(cq), room_(budget), error_(&error) {}

  [[nodiscard]] OpenPoll begin() const { return *this; }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }
  bool operator==(std::default_sentinel_t /*end*/) const { return room_ == 0; }
  const OpenPoll& operator*() const { return *this; }
  void operator++() {
    if (--room_ == 0) return;
    if (const int result = ibv_next_poll(cq_); result != 0) [[unlikely]] {
      if (result != ENOENT) *error_ = result;
      room_ = 0;
    }
  }

  [[nodiscard]] std::uint64_t wr_id() const { return cq_->wr_id; }
  [[nodiscard]] ibv_wc_status status() const { return cq_->status; }

 private:
  ibv_cq_ex* cq_;
  unsigned room_;
  int* error_;
};

class RawEntries final : public Subject<Stream> {
 public:
  explicit RawEntries(Setup setup) : setup_(std::move(setup)) {}

  ibv_cq* add(Stream& flow, unsigned core) override {
    const unsigned budget = entries_per_poll(setup_, flow.depth());
    // Entries keep their slots until the poll ends, and their reposts may complete before that.
    ibv_cq_ex* const cq =
        cqs_.emplace_back(create_extended_cq(setup_, core, flow.depth() + budget)).get();
    queues_.push_back({cq, &flow, budget, core});
    return ibv_cq_ex_to_cq(cq);
  }

  void start() override {
    for (const Queue& queue : queues_) {
      threads_.start(setup_.cpus[queue.core], [this, queue] { run(queue); });
    }
    threads_.wait_until_running();
  }

  void leave_polls() override { threads_.stop(); }

  void close(Sample& sample) override {
    threads_.stop();
    count_failure(sample, threads_.failure());
  }

 private:
  struct Queue {
    ibv_cq_ex* cq;
    Stream* flow;
    unsigned budget;
    unsigned core;
  };

  void run(Queue queue) const {
    ibv_poll_cq_attr attributes{};
    int error = 0;
    while (error == 0 && !threads_.stopping()) {
      if (const int result = ibv_start_poll(queue.cq, &attributes); result != 0) {
        if (result == ENOENT) continue;
        fail_call("ibv_start_poll", std::abs(result));
      }
      queue.flow->handle_entries(OpenPoll(queue.cq, queue.budget, error));
      ibv_end_poll(queue.cq);
    }
    if (error != 0) fail_call("ibv_next_poll", std::abs(error));
  }

  Setup setup_;
  std::vector<Owned<ibv_cq_ex>> cqs_;
  std::vector<Queue> queues_;
  ThreadGroup threads_;
};

}  // namespace

std::unique_ptr<Subject<Stream>> make_raw_entries(const Setup& setup) {
  return std::make_unique<RawEntries>(setup);
}

}  // namespace cqrt::bench
