// What is particular to `on_entries`, timestamps and the host's own CQs.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <numeric>
#include <ranges>
#include <stdexcept>
#include <thread>

#include "runtime/device/provider.h"
#include "tests/support/allocations.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<std::uint64_t>;

static_assert(std::ranges::input_range<Entries>);

RigOptions like(std::string_view provider, unsigned workers = 0) {
  return {.workers = workers, .soft = testing::SoftOptions::like(provider)};
}

Ids first_ids(std::size_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

void read_all(Entries entries) {
  std::ranges::for_each(entries, [](const Entry&) {});
}

/// Returns when all that is in the CQ has been handled and counted.
void fence(const QueueRef& queue) {
  Journal<bool> passed;
  ASSERT_FALSE(queue.fence([&] { passed.add(true); }));
  ASSERT_TRUE(passed.reaches(1));
}

/// Has that many completions arrive before the handler can run.
void inject_at_once(const Rig& rig, const QueueRef& queue, unsigned count) {
  Latch hold;
  rig.runtime->cores()[0].post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  rig.inject(queue, 0, count);
}

struct Way {
  const char* name;
  const char* provider;
  unsigned workers;
};

class EitherWay : public ::testing::TestWithParam<Way> {
 protected:
  const Rig rig{like(GetParam().provider, GetParam().workers)};
  Journal<std::uint64_t> seen;
};
INSTANTIATE_TEST_SUITE_P(Entries, EitherWay,
                         ::testing::Values(Way{"in_place", "mlx5", 0}, Way{"copied", "rxe", 0},
                                           Way{"pooled", "", 1}),
                         [](const auto& info) { return info.param.name; });

TEST_P(EitherWay, EveryFieldIsThatOfTheCompletion) {
  ibv_wc sent{};
  sent.wr_id = 1;
  sent.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  sent.byte_len = 2;
  sent.imm_data = 3;
  sent.qp_num = 4;
  sent.src_qp = 5;
  sent.wc_flags = IBV_WC_WITH_IMM;
  ibv_wc failed{};
  failed.status = IBV_WC_RETRY_EXC_ERR;
  failed.vendor_err = 6;
  const auto check = [&](Entries entries) {
    for (const Entry& entry : entries) {
      if (entry.status() == IBV_WC_SUCCESS) {
        EXPECT_EQ(std::tuple(entry.opcode(), entry.byte_len(), entry.imm_data(), entry.qp_num(),
                             entry.src_qp(), entry.wc_flags(), entry.vendor_err()),
                  std::tuple(sent.opcode, 2, 3, 4, 5, sent.wc_flags, 0));
      } else {
        EXPECT_EQ(entry.vendor_err(), 6);
        EXPECT_FALSE(entry.timestamp());
      }
      seen.add(entry.wr_id());
    }
  };
  const Queue queue = rig.queue({.on_entries = check, .timestamps = true});
  rig.soft->complete(queue.cq(), failed);
  rig.soft->complete(queue.cq(), sent);
  fence(queue);

  EXPECT_EQ(seen.all(), (Ids{0, 1}));
  EXPECT_EQ(queue.stats().completions, 2);
  EXPECT_EQ(queue.stats().errors, (decltype(QueueStats::errors){{IBV_WC_RETRY_EXC_ERR, 1}}));
  EXPECT_EQ(rig.soft->counts().harmful_calls, 0);
}

TEST_P(EitherWay, AHandlerThatLeavesEarlyLosesNothingThatItHasNotSeen) {
  unsigned calls = 0;
  const auto dawdle = [&](Entries entries) {
    const unsigned style = calls++ % 5;
    if (style == 0) return;  // Without a look.
    auto entry = entries.begin();
    if (style == 1) return;
    seen.add((*entry).wr_id());
    if (style == 3) ++entry;  // And not a look at the next.
    if (style != 4) return;
    for (const Entry& later : entries) {  // A second pass goes on from the first.
      seen.add(later.wr_id());
      if (later.wr_id() % 3 == 0) break;
    }
  };
  const Queue queue = rig.queue({.on_entries = dawdle});
  inject_at_once(rig, queue, 200);
  fence(queue);
  EXPECT_EQ(seen.all(), first_ids(200));
  EXPECT_EQ(queue.stats().completions, 200);
}

TEST_P(EitherWay, NorDoesOneThatThrowsAndItsErrorComesAfterThePollHasEnded) {
  Journal<Error> errors;
  std::optional<Link> link;
  bool thrown_before_reading = false;
  const auto stumble = [&](Entries entries) {
    if (!std::exchange(thrown_before_reading, true)) throw std::runtime_error("at once");
    for (const Entry& entry : entries) {
      seen.add(entry.wr_id());
      if (entry.wr_id() % 10 == 5) throw std::runtime_error("part-way");
    }
  };
  const auto on_error = [&](const Error& error) {
    link.reset();
    errors.add(error);
  };
  const Queue queue = rig.queue({.on_error = on_error, .on_entries = stumble});
  link.emplace(queue.cq());
  inject_at_once(rig, queue, 100);

  ASSERT_TRUE(errors.reaches(11));
  fence(queue);
  EXPECT_EQ(seen.all(), first_ids(100));
  EXPECT_TRUE(mentions(errors.at(0), "on_entries threw"));
  EXPECT_EQ(rig.soft->counts().harmful_calls, 0);
}

TEST_P(EitherWay, OneThatAlwaysThrowsAtOnceLetsOnErrorRun) {
  Journal<Error> errors;
  const Queue queue = rig.queue({.on_error = errors.recorder(),
                                 .on_entries = [](Entries) { throw std::runtime_error("never"); }});
  inject_at_once(rig, queue, 3);
  ASSERT_TRUE(errors.reaches(3));
  fence(queue);
  EXPECT_EQ(errors.size(), 3);
}

TEST_P(EitherWay, OneThatNeverReadsHoldsUpNoCloseAndTheLossIsReported) {
  std::atomic<unsigned> calls = 0;
  Journal<Error> errors;
  Journal<std::error_code> closed;
  const Queue queue = rig.queue({.on_error = errors.recorder(),
                                 .on_closed = closed.recorder(),
                                 .on_entries = [&](Entries) { ++calls; }});
  rig.inject(queue, 0);
  ASSERT_TRUE(eventually([&] { return calls > 20; }));
  queue.close();
  ASSERT_TRUE(closed.reaches(1));
  ASSERT_EQ(errors.size(), 1);
  EXPECT_TRUE(mentions(errors.at(0), "would not read"));
}

TEST_P(EitherWay, NoCallGetsMoreThanTheBudget) {
  const auto count = [&](Entries entries) {
    seen.add(std::ranges::distance(entries.begin(), entries.end()));
  };
  const Queue queue = rig.queue({.budget = 8, .on_entries = count});
  inject_at_once(rig, queue, 20);
  fence(queue);
  EXPECT_EQ(seen.all(), (Ids{8, 8, 4}));
  EXPECT_EQ(queue.stats().budget_exhaustions, 2);
}

/// Posts a write for each entry while it holds the entries, on any device.
struct Loop {
  Loop(const Rig& rig, unsigned depth, bool timestamps = false)
      : queue(rig.queue({.depth = depth,
                         .on_error = errors.recorder(),
                         .on_entries = [this](Entries entries) { handle(entries); },
                         .timestamps = timestamps})),
        link({.send_cq = queue.cq(), .sends = depth}) {
    queue.post([this, depth] {
      while (posted < depth) EXPECT_EQ(link.write(posted++), 0);
    });
  }
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop() {
    running = false;
    fence(queue);
    EXPECT_TRUE(eventually([&] { return handled == posted; }));
    fence(queue);
    EXPECT_EQ(errors.size(), 0);
  }

  void handle(Entries entries) {
    for (const Entry& entry : entries) {
      EXPECT_EQ(entry.wr_id(), handled++);
      in_place += entry.cq() != nullptr ? 1 : 0;
      stamped += entry.timestamp() ? 1 : 0;
      if (running) {
        EXPECT_EQ(link.write(posted++), 0);
      }
    }
    allocations = allocations_of_this_thread();
  }
  [[nodiscard]] bool goes_on(std::uint64_t count) const {
    return eventually([&, goal = handled + count] { return handled >= goal; });
  }

  std::atomic<bool> running = true;
  std::atomic<std::uint64_t> posted = 0;
  std::atomic<std::uint64_t> handled = 0;
  std::atomic<std::uint64_t> in_place = 0;
  std::atomic<std::uint64_t> stamped = 0;
  std::atomic<std::uint64_t> allocations = 0;
  Journal<Error> errors;
  Queue queue;
  Link link;
};

TEST(Entries, AHandlerMayRepostAFullQueueWhileItsEntriesStillHoldTheirSlots) {
  for (const unsigned depth : {1, 5, 125}) {
    const Rig rig;
    const Loop loop(rig, depth);
    ASSERT_TRUE(loop.goes_on(1000));
    EXPECT_EQ(loop.in_place != 0, loop.queue.in_place());
  }
}

TEST(Entries, AWorkerReadsAHotQueueInPlace) {
  const Rig rig({.workers = 1, .wait = WaitMode::busy});
  const Loop loop(rig, 32);
  ASSERT_TRUE(loop.goes_on(2000));
  if (!loop.queue.in_place()) GTEST_SKIP() << "this device has no usable extended poll";
  EXPECT_TRUE(eventually([&] { return loop.in_place > 1000; }));
  EXPECT_NE(loop.queue.stats().loans, 0);
}

TEST(Entries, ReadingAllocatesNothing) {
  for (const char* const provider : {"", "siw"}) {
    const Rig rig(like(provider));
    std::array<std::uint64_t, 3> allocations{};
    const auto note = [&](Entries entries) {
      for (const Entry& entry : entries) {
        allocations.at(entry.wr_id() / 80) = allocations_of_this_thread();
      }
    };
    const Queue queue = rig.queue({.on_entries = note, .timestamps = true});
    inject_at_once(rig, queue, 240);
    ASSERT_TRUE(eventually([&] { return queue.stats().completions == 240; }));
    fence(queue);
    EXPECT_EQ(allocations[0], allocations[2]) << provider;
  }
}

TEST(Entries, AreInPlaceOnlyWhereThatIsKnownToBeSafe) {
  const auto in_place = [](RigOptions options, QueueOptions queue = {}) {
    queue.on_entries = read_all;
    return Rig(std::move(options)).queue(std::move(queue)).in_place();
  };
  for (const char* const provider : {"", "mlx5"}) EXPECT_TRUE(in_place(like(provider)));
  for (const char* const provider : {"efa", "rxe", "irdma", "siw"}) {
    EXPECT_FALSE(in_place(like(provider)));
  }
  EXPECT_FALSE(in_place({.soft = testing::SoftOptions{.max_depth = 300}}, {.depth = 256}));
  EXPECT_FALSE(Rig().queue({.on_completions = [](Batch) {}}).in_place());

  const auto usable = [](std::string_view library) {
    return detail::Provider::of_library(library).extended_poll != detail::ExtendedPoll::unusable;
  };
  EXPECT_TRUE(usable("/lib/libibverbs/librxe-rdmav59.so"));
  EXPECT_TRUE(usable("libmlx5.so.1"));
  for (const char* const library : {"/rdmav65/librxe-rdmav34.so", "librxe-rdmav57.so", "librxe.so",
                                    "librxe-rdmavX.so", "libnew-rdmav99.so", "daemon", ""}) {
    EXPECT_FALSE(usable(library)) << library;
  }
}

TEST(Entries, AHandlerMayPostToAFullQueueAndReleaseItsQp) {
  const Rig rig(like("mlx5"));
  std::optional<Link> link;
  Journal<int> steps;
  const auto overdo = [&](Entries entries) {
    if (steps.size() == 0) {
      EXPECT_EQ(link->send(1), 0);
      steps.add(link->send(2));
      entries.queue().release(
          link->qp(), [&](ibv_qp*) { link->destroy_qp(); }, [&] { steps.add(0); });
    }
    read_all(entries);
  };
  const Queue queue = rig.queue({.on_entries = overdo});
  link.emplace(LinkOptions{.send_cq = queue.cq(), .sends = 1});
  ASSERT_EQ(link->write(0), 0);

  ASSERT_TRUE(steps.reaches(2));
  EXPECT_EQ(steps.at(0), ENOMEM);
  EXPECT_EQ(rig.soft->counts().harmful_calls, 0);
}

TEST(Entries, AReleaseThatIsNotConfirmedTakesTheOtherQueuesEntriesUnderItsLock) {
  const Rig rig({.workers = 1, .soft = testing::SoftOptions::like("mlx5")});
  Journal<bool> in_place;
  const Queue owner = rig.queue({.on_entries = read_all});
  const auto note = [&](Entries entries) {
    for (const Entry& entry : entries) in_place.add(entry.cq() != nullptr);
  };
  const Queue other = rig.queue({.dispatch = Dispatch::core, .on_entries = note});
  Link link({.send_cq = owner.cq(), .recv_cq = other.cq()});
  rig.soft->hang();
  Journal<bool> released;
  const auto destroy = [&](ibv_qp*) {
    rig.inject(other, 0);
    EXPECT_TRUE(in_place.reaches(1));
    link.destroy_qp();
  };
  ASSERT_FALSE(owner.release(
      link.qp(), destroy, [&] { released.add(true); }, 1ms));
  ASSERT_TRUE(released.reaches(1));

  rig.inject(other, 1);
  ASSERT_TRUE(in_place.reaches(2));
  EXPECT_EQ(in_place.all(), (std::vector{false, true}));
}

TEST(Entries, AQueueThatIsReadInPlaceIsResizedOnlyFromItsOtherCallbacks) {
  const Rig rig(like("mlx5"));
  Journal<std::error_code> answers;
  const Queue queue = rig.queue({.on_entries = [&](Entries entries) {
    answers.add(entries.queue().resize(512));
    read_all(entries);
  }});
  EXPECT_EQ(queue.resize(512), std::errc::operation_not_supported);
  rig.inject(queue, 0);
  queue.fence([&] { answers.add(queue.resize(1000)); });

  ASSERT_TRUE(answers.reaches(2));
  EXPECT_EQ(answers.at(0), std::errc::operation_not_supported);
  EXPECT_FALSE(answers.at(1));
  EXPECT_GE(queue.cq()->cqe, 1000 + 64);
  EXPECT_EQ(rig.soft->counts().harmful_calls, 0);
}

TEST(Entries, APollThatFailsPartWayIsReportedAndTheRestFollows) {
  const Rig rig(like(""));
  Journal<Error> errors;
  Journal<std::uint64_t> seen;
  const auto note = [&](Entries entries) {
    for (const Entry& entry : entries) seen.add(entry.wr_id());
  };
  const Queue queue = rig.queue({.on_error = errors.recorder(), .on_entries = note});
  Latch hold;
  queue.post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  ibv_wc unreadable{};
  unreadable.qp_num = UINT32_MAX;  // The device takes it for the entry of a QP that is gone.
  rig.inject(queue, 0);
  rig.soft->complete(queue.cq(), unreadable);
  rig.inject(queue, 1);
  hold.open();

  ASSERT_TRUE(errors.reaches(1));
  ASSERT_TRUE(seen.reaches(2));
  EXPECT_EQ(seen.all(), first_ids(2));
}

TEST(Entries, BadOptionsAreRefusedWithTheirCure) {
  const Rig rig;
  const auto refusal = [&](const QueueOptions& options) {
    return error_from([&] { rig.queue(options); });
  };
  EXPECT_TRUE(mentions(refusal({.on_completions = [](Batch) {}, .on_entries = read_all}), "both"));
  EXPECT_TRUE(mentions(refusal({.direct = true, .on_entries = read_all}), "`direct`"));
  EXPECT_TRUE(mentions(refusal({.timestamps = true}), "`on_entries`"));
}

TEST(Timestamps, SayWhenItCompletedAndTheStatsHowLongItWaited) {
  using Clock = std::chrono::steady_clock;
  for (const auto& [workers, dispatch] :
       {std::pair{0U, Dispatch::core}, {1U, Dispatch::pool}, {1U, Dispatch::parallel}}) {
    const Rig rig(like("", workers));
    Journal<std::chrono::nanoseconds> stamps;
    const auto note = [&](Entries entries) {
      for (const Entry& entry : entries) stamps.add(entry.timestamp().value_or(0ns));
    };
    const Queue queue = rig.queue({.dispatch = dispatch, .on_entries = note, .timestamps = true});
    Latch hold;
    rig.runtime->cores()[0].post([&] { hold.wait(); });
    ASSERT_TRUE(hold.holds());
    const Clock::time_point before = Clock::now();
    rig.inject(queue, 0);
    const Clock::time_point after = Clock::now();
    ASSERT_TRUE(eventually([&] { return Clock::now() > after + 2ms; }));
    hold.open();
    fence(queue);

    EXPECT_GE(stamps.at(0), before.time_since_epoch());
    EXPECT_LE(stamps.at(0), after.time_since_epoch());
    EXPECT_GE(queue.stats().cq_wait, 2ms);
    EXPECT_LE(queue.stats().cq_wait, Clock::now() - before);
    EXPECT_EQ(rig.runtime->stats().cores[0].cq_wait_ns.sum, queue.stats().cq_wait.count());
  }
}

TEST(Timestamps, AreEmptyUnlessTheyAreAskedForAndTheAdapterHasThem) {
  for (const auto& [provider, asked] : {std::pair{"", false}, {"efa", true}, {"siw", true}}) {
    const Rig rig(like(provider));
    const Loop loop(rig, 4, asked);
    ASSERT_TRUE(loop.goes_on(10));
    EXPECT_EQ(loop.stamped, 0);
    EXPECT_EQ(loop.queue.stats().cq_wait, 0ns);
  }
}

TEST(Timestamps, AskingForThemCostsNoDeviceItsQueue) {
  const Rig rig;
  const Loop loop(rig, 4, /*timestamps=*/true);
  ASSERT_TRUE(loop.goes_on(10));
  EXPECT_EQ(loop.queue.in_place(), rig.queue({.on_entries = read_all}).in_place());
}

TEST(CreateCq, TheHostMakesEveryCqAndCqrtOwnsIt) {
  Journal<ibv_cq_init_attr_ex> asked;
  const auto create = [&](ibv_context* context, ibv_cq_init_attr_ex& attributes) {
    asked.add(attributes);
    return testing::create_cq_ex(context, &attributes);
  };
  Rig rig({.device = {.create_cq = create}});
  {
    const Loop loop(rig, 100);
    EXPECT_TRUE(loop.goes_on(200));
    Sequence sequence;
    const Queue plain = rig.queue({.depth = 10, .on_completions = sequence.handler()});
    Link link(plain.cq());
    ASSERT_EQ(link.write(0), 0);
    EXPECT_TRUE(sequence.reaches(1));

    ASSERT_EQ(asked.size(), 2);
    EXPECT_GE(asked.at(0).cqe, 100);
    EXPECT_EQ(asked.at(1).channel, plain.cq()->channel);
    EXPECT_NE(asked.at(1).channel, nullptr);
    EXPECT_EQ(asked.at(1).comp_mask, 0);
  }
  EXPECT_TRUE(!rig.soft || rig.soft->counts().open_cqs == 0);
}

TEST(CreateCq, WhatTheHostLeavesOutIsDoneWithoutAndWhatItGetsWrongIsRefused) {
  std::function<void(ibv_cq_init_attr_ex&)> change;
  const auto create = [&](ibv_context* context, ibv_cq_init_attr_ex& attributes) {
    change(attributes);
    return testing::create_cq_ex(context, &attributes);
  };
  const Rig rig({.soft = testing::SoftOptions{}, .device = {.create_cq = create}});
  const QueueOptions options{.on_entries = read_all, .timestamps = true};

  change = [](ibv_cq_init_attr_ex& attributes) { attributes.flags = 0; };
  EXPECT_FALSE(rig.queue(options).in_place());
  change = [](ibv_cq_init_attr_ex& attributes) { attributes.wc_flags = 0; };
  EXPECT_FALSE(rig.queue(options).in_place());
  change = [](ibv_cq_init_attr_ex& attributes) {
    if ((attributes.wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) != 0) attributes.wc_flags = -1;
  };
  EXPECT_TRUE(rig.queue(options).in_place());

  change = [](ibv_cq_init_attr_ex& attributes) { attributes.cqe = 1; };
  EXPECT_TRUE(mentions(error_from([&] { rig.queue(options); }), "keep the context, channel"));
  change = [](ibv_cq_init_attr_ex& attributes) { attributes.comp_vector = 99; };
  EXPECT_TRUE(mentions(error_from([&] { rig.queue(options); }), "`create_cq`"));
  const std::uint64_t channels = rig.soft->counts().open_channels;
  change = [](ibv_cq_init_attr_ex&) { throw std::runtime_error("thrown by a test"); };
  EXPECT_THROW(rig.queue({.direct = true}), std::runtime_error);
  EXPECT_EQ(rig.soft->counts().open_channels, channels);
  EXPECT_EQ(rig.soft->counts().open_cqs, 0);
  EXPECT_EQ(error_from([&] {
              std::ignore = rig.runtime->attach(rig.device.context(), {.create_cq = create});
            }).code(),
            std::errc::invalid_argument);
}

/// A bare extended CQ of the software device, which stands at the completion of a write.
struct OpenPoll {
  explicit OpenPoll(std::uint32_t flags) {
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = 4;
    attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    attributes.flags = flags;
    cq = testing::create_cq_ex(device.context(), &attributes);
    link.emplace(LinkOptions{.send_cq = ibv_cq_ex_to_cq(cq), .sends = 1});
    link->write(7);
    ibv_poll_cq_attr none{};
    EXPECT_EQ(ibv_start_poll(cq, &none), 0);
    EXPECT_EQ(cq->wr_id, 7);
  }
  OpenPoll(const OpenPoll&) = delete;
  OpenPoll& operator=(const OpenPoll&) = delete;
  ~OpenPoll() {
    link.reset();
    testing::destroy_cq(ibv_cq_ex_to_cq(cq));
  }
  [[nodiscard]] std::uint64_t harm() const { return device.counts().harmful_calls; }

  testing::SoftDevice device;
  ibv_cq_ex* cq;
  std::optional<Link> link;
};

TEST(SoftExtendedCq, WhatWouldDeadlockUnderTheLockOnMlx5IsCountedAsHarm) {
  OpenPoll poll(0);
  ibv_wc entry{};
  ibv_poll_cq_attr none{};
  ibv_qp_attr reset{};
  EXPECT_EQ(poll.link->send(1), 0);
  EXPECT_EQ(poll.harm(), 0);
  EXPECT_EQ(poll.link->send(2), ENOMEM);
  EXPECT_LT(ibv_poll_cq(ibv_cq_ex_to_cq(poll.cq), 1, &entry), 0);
  EXPECT_EQ(ibv_start_poll(poll.cq, &none), EDEADLK);
  EXPECT_EQ(testing::modify_qp(poll.link->qp(), &reset, IBV_QP_STATE), EDEADLK);
  EXPECT_EQ(testing::destroy_qp(poll.link->qp()), EDEADLK);
  EXPECT_EQ(poll.harm(), 5);
  ibv_end_poll(poll.cq);
}

TEST(SoftExtendedCq, WithoutTheLockAFullQueueIsNoHarmAndAnotherThreadsDestroyIs) {
  OpenPoll poll(IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
  EXPECT_EQ(poll.link->send(1), 0);
  EXPECT_EQ(poll.link->send(2), ENOMEM);
  EXPECT_EQ(poll.harm(), 0);
  const std::jthread destroyer([&] { poll.link->destroy_qp(); });
  EXPECT_TRUE(eventually([&] { return poll.harm() == 1; }));
  ibv_end_poll(poll.cq);
}

TEST(SoftExtendedCq, EntriesKeepTheirSlotsUntilThePollEnds) {
  OpenPoll poll(0);
  for (std::uint64_t id = 0; id < 4; ++id) poll.link->write(id);  // The last finds no slot.
  Ids read;
  while (ibv_next_poll(poll.cq) == 0) read.push_back(poll.cq->wr_id);
  ibv_end_poll(poll.cq);
  EXPECT_EQ(read, first_ids(3));
  ibv_poll_cq_attr none{};
  EXPECT_EQ(ibv_start_poll(poll.cq, &none), ENOENT);
}

}  // namespace
}  // namespace cqrt::test
