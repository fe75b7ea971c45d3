// The guarantees on each provider: under the software device's profiles, and on the guest's siw.

#include "runtime/device/provider.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <set>

#include "runtime/soft/profiles.h"
#include "tests/support/cm_link.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using detail::Provider;
using testing::SoftOptions;

/// A retirement that waits for its limit fails the test.
constexpr auto for_ever = std::chrono::hours(1);

RigOptions like(std::string_view name) { return {.soft = SoftOptions::like(name)}; }

std::error_code retire(const QueueRef& queue, ibv_qp* qp) {
  Journal<std::error_code> outcomes;
  queue.retire(qp, outcomes.recorder(), for_ever);
  return outcomes.reaches(1) ? outcomes.at(0) : std::make_error_code(std::errc::timed_out);
}

std::size_t lines_with(const Rig& rig, std::string_view text) {
  return std::ranges::count_if(
      rig.log.all(), [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

class EachProfile : public ::testing::TestWithParam<std::string_view> {
 protected:
  static bool is_one_of(const std::set<std::string_view>& names) {
    return names.contains(GetParam());
  }

  Journal<Error> errors;
  Journal<std::uint64_t> handled;
  Journal<std::error_code> closed;
  Rig rig{{.wait = WaitMode::event, .soft = SoftOptions::like(GetParam())}};
  Queue queue = rig.queue({.on_completions =
                               [this](Batch batch) {
                                 for (const ibv_wc& entry : batch) handled.add(entry.wr_id);
                               },
                           .on_error = errors.recorder(),
                           .on_closed = closed.recorder()});
};

INSTANTIATE_TEST_SUITE_P(Providers, EachProfile, ::testing::ValuesIn(soft::profile_names()),
                         [](const auto& each) { return std::string(each.param); });

TEST_P(EachProfile, RetireDrainsOrSaysAtOnceThatItCannot) {
  EXPECT_EQ(Provider::of(rig.device.context()).name, GetParam());
  Link link(queue.cq());
  for (unsigned id = 0; id < 8; ++id) ASSERT_EQ(link.receive(id), 0);
  ASSERT_TRUE(rig.falls_asleep());

  const std::error_code outcome = retire(queue, link.qp());

  if (is_one_of({"cxgb4", "efa", "erdma", "hfi1", "mana", "siw"})) {
    EXPECT_EQ(outcome, std::errc::operation_not_supported);
  } else {
    EXPECT_FALSE(outcome);
    EXPECT_EQ(handled.size(), 8U);
  }
}

TEST_P(EachProfile, ReleaseEndsManyQpsWithNoFaultAndNoLateCompletion) {
  std::deque<Link> links;
  Journal<std::ptrdiff_t> seen_at_release;
  for (std::uint64_t id = 0; id < 20; ++id) {
    Link& link = links.emplace_back(queue.cq());
    for (unsigned count = 0; count < 4; ++count) ASSERT_EQ(link.receive(id), 0);
    queue.release(
        link.qp(), [&link](ibv_qp*) { link.destroy_qp(); },
        [&, id] { seen_at_release.add(std::ranges::count(handled.all(), id)); }, for_ever);
  }
  queue.close();

  ASSERT_TRUE(closed.reaches(1));
  EXPECT_FALSE(closed.at(0));
  // EFA flushes only in the destroy, and then drops the entries.
  const std::ptrdiff_t each = GetParam() == "efa" ? 0 : 4;
  EXPECT_EQ(seen_at_release.all(), std::vector<std::ptrdiff_t>(20, each));
  EXPECT_EQ(handled.size(), 20U * each);
  EXPECT_EQ(errors.size(), 0U);
}

TEST_P(EachProfile, ARefusedDestroyOrResizeDoesNoHarm) {
  const bool fragile = is_one_of({"bnxt_re", "siw"});
  ibv_cq* const cq = queue.cq();
  ibv_comp_channel* const channel = cq->channel;
  rig.soft->fail_call(1, ENOMEM, "ibv_resize_cq");
  EXPECT_TRUE(queue.resize(1000));
  {
    const Link link(queue.cq());
    queue.close();
    ASSERT_TRUE(closed.reaches(1));
    EXPECT_EQ(closed.at(0), std::errc::device_or_resource_busy);
  }
  rig.runtime.reset();
  rig.device = {};

  EXPECT_EQ(rig.soft->counts().harmful_calls, 0U);
  EXPECT_EQ(rig.logged("QPs still use", "leaked"), fragile);
  ASSERT_EQ(rig.soft->counts().open_cqs, fragile ? 1U : 0U);
  if (!fragile) return;
  // What cqrt leaked on purpose. Here, freeing it only counts as harmful.
  EXPECT_EQ(testing::destroy_cq(cq), 0);
  EXPECT_EQ(testing::destroy_comp_channel(channel), 0);
  EXPECT_EQ(rig.soft->counts().harmful_calls, 1U);
}

TEST_P(EachProfile, AFenceAndACloseCoverAllThatTheCqHolds) {
  const unsigned held = queue.cq()->cqe * soft::find_profile(GetParam()).rings;
  Journal<std::size_t> fenced_after;
  const auto fill_and = [&](const std::function<void()>& then) {
    rig.runtime->cores()[0].post([&, then] {
      rig.inject(queue, 0, held);
      then();
    });
  };
  ASSERT_TRUE(rig.falls_asleep());

  fill_and([&] { queue.fence([&] { fenced_after.add(handled.size()); }); });
  ASSERT_TRUE(fenced_after.reaches(1));
  fill_and([&] { queue.close(); });
  ASSERT_TRUE(closed.reaches(1));

  EXPECT_EQ(fenced_after.at(0), held);
  EXPECT_EQ(handled.size(), 2 * held);
  EXPECT_EQ(errors.size(), 0U);
}

TEST(Providers, AQpOnAnSrqIsRetiredOnlyWhereTheLastWqeEventCanCome) {
  for (const std::string_view name : {"bnxt_re", "hfi1", "mlx5", "qedr"}) {
    const Rig rig(like(name));
    const Queue queue = rig.queue({.on_completions = [](Batch) {}});
    const Link link({.send_cq = queue.cq(), .srq = true});
    EXPECT_EQ(retire(queue, link.qp()).value(),
              name == "qedr" || name == "bnxt_re" ? EOPNOTSUPP : 0)
        << name;
  }
}

TEST(Providers, FlushesThatOnlyAPollMakesArriveAfterAQpFails) {
  const Rig rig({.wait = WaitMode::event, .soft = SoftOptions::like("bnxt_re")});
  const Queue queue = rig.queue({.on_completions = [](Batch) {}, .on_error = [](const Error&) {}});
  Link link(queue.cq());
  ASSERT_EQ(link.receive(0), 0);
  ASSERT_TRUE(rig.falls_asleep());
  rig.soft->raise({.element = {.qp = link.qp()}, .event_type = IBV_EVENT_QP_FATAL});
  EXPECT_TRUE(eventually([&] { return queue.stats().completions == 1; }));
}

TEST(Providers, OnEfaEntriesOfADestroyedQpAreNoFaultButOtherFailuresAre) {
  const Rig rig(like("efa"));
  Sequence sequence;
  Journal<Error> errors;
  const Queue queue =
      rig.queue({.on_completions = sequence.handler(), .on_error = errors.recorder()});
  Link survivor(queue.cq());
  queue.post([&] {
    Link doomed(queue.cq());
    for (unsigned count = 0; count < 100; ++count) doomed.write(99);
    survivor.write(0);
  });
  ASSERT_TRUE(sequence.reaches(1));

  rig.soft->fail_call(1, EIO, "ibv_poll_cq");
  ASSERT_EQ(survivor.write(1), 0);
  ASSERT_TRUE(sequence.reaches(2) && errors.reaches(1) && rig.falls_asleep());
  EXPECT_EQ(errors.size(), 1U);
}

TEST(Providers, ADeviceWithoutCompletionEventsIsPolledAndWarnsOnceUnlessTheCoreIsBusy) {
  for (const WaitMode wait : {WaitMode::adaptive, WaitMode::event, WaitMode::busy}) {
    for (const bool takes_channels : {false, true}) {
      Journal<Error> errors;
      std::deque<Sequence> sequences(32);
      Rig rig({.wait = wait, .soft = SoftOptions{.completion_events = takes_channels}});
      rig.device.context()->ops.req_notify_cq = [](ibv_cq*, int) { return EOPNOTSUPP; };
      std::vector<Queue> queues;
      for (Sequence& sequence : sequences) {
        queues.push_back(
            rig.queue({.on_completions = sequence.handler(), .on_error = errors.recorder()}));
        EXPECT_EQ(queues.back().cq()->channel != nullptr, takes_channels);
      }
      for (std::uint64_t id = 0; id < 2; ++id) {
        for (const Queue& queue : queues) rig.inject(queue, id);
        for (const Sequence& sequence : sequences) ASSERT_TRUE(sequence.reaches(id + 1));
      }
      if (wait != WaitMode::busy) {
        EXPECT_TRUE(eventually([&] { return rig.logged("no completion events"); }));
      }
      EXPECT_EQ(rig.runtime->stats().cores[0].hot_queues, queues.size());
      rig.runtime.reset();
      EXPECT_EQ(lines_with(rig, "no completion events"), wait == WaitMode::busy ? 0U : 1U);
      EXPECT_EQ(errors.size(), 0U);
    }
  }
}

TEST(Providers, Mlx5sLimitOnModerationIsNamedWhenItRefuses) {
  Rig rig({.soft = SoftOptions::like("mlx5"),
           .adjust = [](Config& config) { config.moderation = {.count = 16, .period = 4096us}; }});
  std::ignore = rig.queue({});
  rig.runtime.reset();
  EXPECT_TRUE(rig.logged("ibv_modify_cq", "at most 4095 us"));
}

TEST(Providers, OnMlx5AVectorThatFailsIsReplacedUnlessTheConfigNamesIt) {
  Rig rig(like("mlx5"));
  const unsigned planned = rig.soft->settings(rig.queue({}).cq()).vector;
  rig.soft->fail_call(1, ENOSPC, "ibv_create_cq");
  Sequence sequence;
  const Queue queue = rig.queue({.on_completions = sequence.handler()});
  EXPECT_NE(rig.soft->settings(queue.cq()).vector, planned);
  ASSERT_TRUE(rig.falls_asleep());
  rig.inject(queue, 0);
  EXPECT_TRUE(sequence.reaches(1));
  EXPECT_TRUE(eventually([&] { return rig.logged("on vector", "is used instead"); }));

  const Rig named({.soft = SoftOptions::like("mlx5"),
                   .adjust = [](Config& config) { config.cores[0].vector = 2; }});
  named.soft->fail_call(1, ENOSPC, "ibv_create_cq");
  EXPECT_EQ(error_from([&] { std::ignore = named.queue({}); }).code(),
            std::errc::no_space_on_device);
}

TEST(Providers, AnUnknownOneIsTrustedWithNeitherUnsignalledSendsNorASecondDestroy) {
  ibv_context context{};
  context.ops.poll_cq = [](ibv_cq*, int, ibv_wc*) { return 0; };
  const Provider& provider = Provider::of(&context);
  EXPECT_EQ(provider.name, "unknown");
  EXPECT_EQ(provider.describe(),
            "retire drains with markers; endpoints signal every send; a CQ that is closed before "
            "its QPs are destroyed is leaked");
}

TEST(Providers, TheDeviceUnderTestIsKnownByItsLibrary) {
  const Rig rig;
  if (!rig.soft && !rig.device.name().starts_with("rxe")) GTEST_SKIP() << "needs a known device";
  EXPECT_EQ(Provider::of(rig.device.context()).name, rig.soft ? "soft" : "rxe");
}

TEST(RealSiw, RetireIsRefusedReleaseWorksAndARefusedDestroyUnmapsNothingOfTheHosts) {
  if (!guest_has_siw()) GTEST_SKIP() << "needs the guest's siw0";
  CmLink cm;
  Rig rig;
  const Device device = rig.runtime->attach(cm.context());
  ASSERT_EQ(Provider::of(device.context()).name, "siw");
  Journal<std::error_code> closed;
  const Queue near = rig.runtime->create_queue(device, {.on_completions = [](Batch) {}});
  const Queue far = rig.runtime->create_queue(device, {.on_closed = closed.recorder()});
  Link client({.send_cq = near.cq(), .connected = false});
  const Link server({.send_cq = far.cq(), .connected = false});
  cm.connect(client.qp(), server.qp());
  for (unsigned id = 0; id < 8; ++id) ASSERT_EQ(client.receive(id), 0);

  EXPECT_EQ(retire(near, client.qp()), std::errc::operation_not_supported);
  Journal<std::uint64_t> released_after;
  near.release(
      client.qp(), [&](ibv_qp*) { client.destroy_qp(); },
      [&] { released_after.add(near.stats().completions); }, for_ever);
  ASSERT_TRUE(released_after.reaches(1));
  EXPECT_EQ(released_after.at(0), 8U);

  far.close();
  ASSERT_TRUE(closed.reaches(1));
  EXPECT_EQ(closed.at(0), std::errc::device_or_resource_busy);
  // Some of these land where the ring was. The Runtime's end would try the destroy again.
  std::array<void*, 64> pages{};
  for (void*& page : pages) page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  rig.runtime.reset();
  for (void* const page : pages) EXPECT_EQ(msync(page, 1, MS_ASYNC), 0);
  EXPECT_TRUE(rig.logged("QPs still use", "leaked"));
}

}  // namespace
}  // namespace cqrt::test
