#include "benchmarks/subjects/task_per_completion.h"

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>

#include <atomic>
#include <cstdint>
#include <system_error>
#include <thread>
#include <utility>

#include "benchmarks/measure/threads.h"
#include "benchmarks/subjects/bare_verbs.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

namespace cqrt::bench {
namespace {

// libtbb is not instrumented, so ThreadSanitizer sees neither the order that it gives to tasks and
// observers nor that it recycles a task's memory. Real atomics here would slow the baseline.
#ifdef __SANITIZE_THREAD__
void note_release(void* object) { __tsan_release(object); }
void note_acquire(void* object) { __tsan_acquire(object); }

template <class Task>
void enqueue(tbb::task_arena& arena, const Task& task) {
  note_release(&arena);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  arena.enqueue([&arena, task] {
    note_acquire(&arena);
    task();
    note_release(&arena);
  });
  AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
#else
void note_release(void* /*object*/) {}
void note_acquire(void* /*object*/) {}

template <class Task>
void enqueue(tbb::task_arena& arena, Task&& task) {
  arena.enqueue(std::forward<Task>(task));
}
#endif

class TaskPerCompletion final : public Subject<Stream> {
 public:
  explicit TaskPerCompletion(Setup setup) : setup_(std::move(setup)) {}
  TaskPerCompletion(const TaskPerCompletion&) = delete;
  TaskPerCompletion& operator=(const TaskPerCompletion&) = delete;
  ~TaskPerCompletion() override { stop(); }

  ibv_cq* add(Stream& stream, unsigned core) override {
    stream_ = &stream;
    cq_ = create_cq(setup_, core, stream.depth());
    return cq_.get();
  }

  void start() override {
    note_release(&pinner_);
    pinner_.observe(true);
    threads_.start(setup_.cpus.front(), [this] { run(); });
    threads_.wait_until_running();
  }

  void close(Sample& sample) override {
    stop();
    count_failure(sample, threads_.failure());
    if (pinner_.failed) count_failure(sample, "could not pin the TBB worker");
  }

 private:
  struct Pinner final : tbb::task_scheduler_observer {
    Pinner(tbb::task_arena& arena, unsigned cpu) : task_scheduler_observer(arena), cpu(cpu) {}

    void on_scheduler_entry(bool /*is_worker*/) override {
      note_acquire(this);
      try {
        pin_this_thread(cpu);
      } catch (const std::system_error&) {
        failed = true;
      }
      note_release(this);
    }

    unsigned cpu;
    std::atomic<bool> failed = false;
  };

  void run() {
    AlignedVector<ibv_wc> buffer(setup_.config.budget);
    while (!threads_.stopping()) {
      for (const ibv_wc& completion : poll(cq_.get(), buffer)) {
        enqueue(arena_, [this, completion] { handle(completion); });
        ++enqueued_;
      }
    }
  }

  void handle(const ibv_wc& completion) {
    stream_->handle({&completion, 1});
    // Pairs with the load in `stop`.
    finished_.store(finished_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  void stop() {
    threads_.stop();
    while (finished_.load(std::memory_order_acquire) != enqueued_) std::this_thread::yield();
    pinner_.observe(false);
    note_acquire(&pinner_);
  }

  Setup setup_;
  Stream* stream_ = nullptr;
  Owned<ibv_cq> cq_{nullptr, nullptr};
  tbb::task_arena arena_{/*max_concurrency=*/1, /*reserved_for_masters=*/0};
  Pinner pinner_{arena_, setup_.workers.at(0)};
  alignas(cache_line) std::uint64_t enqueued_ = 0;
  alignas(cache_line) std::atomic<std::uint64_t> finished_ = 0;
  ThreadGroup threads_;
};

}  // namespace

std::unique_ptr<Subject<Stream>> make_task_per_completion(Setup setup) {
  return std::make_unique<TaskPerCompletion>(std::move(setup));
}

}  // namespace cqrt::bench
