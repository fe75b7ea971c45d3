#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "benchmarks/subjects/entries.h"
#include "benchmarks/subjects/with_cqrt.h"

namespace cqrt::bench {
namespace {

QueueRef open_for(Stream& stream, unsigned core, const Setup& setup, CqrtQueues& queues) {
  return queues.open(
      {.depth = stream.depth(),
       .budget = entries_per_poll(setup, stream.depth()),
       .core = core,
       .on_entries = [&stream](Entries entries) { stream.handle_entries(entries); }});
}

class CqrtEntries final : public Subject<Stream> {
 public:
  explicit CqrtEntries(Setup setup) : setup_(std::move(setup)), queues_(setup_, {}) {}

  ibv_cq* add(Stream& flow, unsigned core) override {
    return opened_.emplace_back(open_for(flow, core, setup_, queues_)).cq();
  }
  void start() override {}
  void leave_polls() override {
    for (const QueueRef& queue : opened_) {
      const auto fenced = std::make_shared<std::promise<void>>();
      const std::future<void> done = fenced->get_future();
      if (!queue.fence([fenced] { fenced->set_value(); })) done.wait();
    }
  }
  void close(Sample& sample) override { queues_.close(sample); }

 private:
  Setup setup_;
  CqrtQueues queues_;
  std::vector<QueueRef> opened_;
};

}  // namespace

bool reads_in_place(const Setup& setup, unsigned depth) {
  Stream idle(depth);
  CqrtQueues queues(setup, {});
  return open_for(idle, 0, setup, queues).in_place();
}

std::unique_ptr<Subject<Stream>> make_cqrt_entries(const Setup& setup) {
  return std::make_unique<CqrtEntries>(setup);
}

}  // namespace cqrt::bench
