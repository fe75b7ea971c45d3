// A callback forks, and the child returns from it into cqrt, with the parent's work all around.

#include <gtest/gtest.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <utility>

#include "runtime/base/owned_fd.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

/// The child has one thread, and is over when that ends. This skips the test program's own exit.
struct ExitWithThread {
  ~ExitWithThread() { _exit(0); }
};

class ForkingCallback : public ::testing::Test {
 protected:
  void SetUp() override {
    rig.emplace(RigOptions{.cores = 2,
                           .wait = WaitMode::event,
                           .soft = testing::SoftOptions{},
                           .runtime = {.on_turn = [this](const Core&) {
                             stays_in_parent();
                             return false;
                           }}});
    cold = rig->queue({.core = 0, .on_completions = [this](Batch batch) {
                         stays_in_parent();
                         sequence.take(batch);
                       }});
    ASSERT_TRUE(rig->falls_asleep());
  }
  [[nodiscard]] const Core& core() const { return rig->runtime->cores()[0]; }

  void stays_in_parent() const {
    if (getpid() != parent_) _exit(1);
  }

  /// Only the first call forks. It leaves an event and a post waiting, which the child must not
  /// take.
  void fork_once() {
    stays_in_parent();
    if (forked_.exchange(true)) return;
    rig->inject(cold, 0);
    core().post([this] { stays_in_parent(); });
    const pid_t child = fork();
    if (child == 0) {
      thread_local const ExitWithThread exit;
      return;
    }
    int status = -1;
    waitpid(child, &status, 0);
    statuses_.add(status);
  }

  void fork_in_handler(QueueOptions options) {
    options.core = 0;
    options.on_completions = [this](Batch) { fork_once(); };
    const Queue queue = rig->queue(std::move(options));
    core().post([&] { rig->inject(queue, 0, 200); });  // Several full batches.
    expect_no_harm();
  }

  void expect_no_harm() {
    ASSERT_TRUE(statuses_.reaches(1));
    EXPECT_EQ(statuses_.at(0), 0);
    EXPECT_TRUE(sequence.reaches(1));
    EXPECT_TRUE(rig->falls_asleep());
  }

 private:
  const pid_t parent_ = getpid();
  std::atomic<bool> forked_ = false;
  Journal<int> statuses_;

 protected:
  Sequence sequence;
  std::optional<Rig> rig;
  Queue cold;
};

TEST_F(ForkingCallback, AnInlineHandler) { fork_in_handler({}); }

TEST_F(ForkingCallback, AMovableHandler) { fork_in_handler({.movable = true}); }

TEST_F(ForkingCallback, APostedFunction) {
  core().post([this] {
    for (unsigned count = 0; count < 2; ++count) core().post([this] { fork_once(); });
  });
  expect_no_harm();
}

TEST_F(ForkingCallback, ATimer) {
  core().post([this] {
    for (unsigned count = 0; count < 2; ++count) core().after(0s, [this] { fork_once(); }).detach();
  });
  expect_no_harm();
}

TEST_F(ForkingCallback, AWatch) {
  const detail::OwnedFd first(eventfd(1, EFD_CLOEXEC), "eventfd");
  const detail::OwnedFd second(eventfd(1, EFD_CLOEXEC), "eventfd");
  core().post([&] {
    for (const int fd : {first.get(), second.get()}) {
      core().watch(fd, EPOLLIN | EPOLLET, [this](std::uint32_t) { fork_once(); }).detach();
    }
  });
  expect_no_harm();
}

}  // namespace
}  // namespace cqrt::test
