// The guarantee "contained": device events, failing calls, throwing handlers and fork().

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "tests/support/failing_polls.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using testing::SoftOptions;

std::vector<int> codes_of(const Journal<Error>& errors) {
  std::vector<int> codes;
  for (const Error& error : errors.all()) codes.push_back(error.code().value());
  return codes;
}

/// A queue that expects ids in order, and keeps its errors.
struct Probe {
  Probe(const Rig& rig, const Device& device, unsigned depth = 256)
      : queue(rig.runtime->create_queue(device, {.name = "probe",
                                                 .depth = depth,
                                                 .on_completions = sequence.handler(),
                                                 .on_error = errors.recorder()})) {}
  explicit Probe(const Rig& rig, unsigned depth = 256) : Probe(rig, rig.device, depth) {}

  /// Whether one more write comes through.
  bool works() {
    Link link(queue.cq());
    const std::uint64_t id = sequence.count();
    return link.write(id) == 0 && sequence.reaches(id + 1);
  }
  /// Its errors once everything under way has been reported.
  std::vector<int> codes() {
    Journal<bool> fenced;
    queue.fence([&] { fenced.add(true); });
    EXPECT_TRUE(fenced.reaches(1));
    return codes_of(errors);
  }

  Sequence sequence;
  Journal<Error> errors;
  Queue queue;
};

ibv_async_event port_event(ibv_event_type type) {
  return {.element = {.port_num = 1}, .event_type = type};
}

TEST(Contained, AnOverrunReachesItsOwnQueueOnceAfterARefusedResize) {
  Journal<DeviceEvent> events;
  const Rig rig({.workers = 1, .device = {.on_event = events.recorder()}});
  Probe small(rig, 4);
  Probe bystander(rig);
  if (rig.soft) {
    rig.soft->fail_call(1, EOPNOTSUPP, "ibv_resize_cq");
    EXPECT_EQ(small.queue.resize(1000), std::errc::operation_not_supported);
  }
  EXPECT_EQ(small.queue.resize(1U << 30U), std::errc::invalid_argument);
  ASSERT_TRUE(small.works());

  Link link(small.queue.cq());
  Latch core;
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  for (unsigned id = 1; id < 100; ++id) link.write(id);
  ASSERT_TRUE(events.reaches(1));
  core.open();

  ASSERT_TRUE(small.errors.reaches(1));
  EXPECT_EQ(std::ranges::count(small.codes(), EOVERFLOW), 1);
  EXPECT_TRUE(mentions(small.errors.at(0), "queue 'probe'"));
  EXPECT_EQ(events.at(0).type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(events.at(0).cq, small.queue.cq());
  EXPECT_TRUE(bystander.works());
  EXPECT_TRUE(bystander.codes().empty());
}

TEST(Contained, AResizeMakesRoomForMore) {
  const Rig rig;
  Probe probe(rig, 4);
  ASSERT_FALSE(probe.queue.resize(200));
  Link link(probe.queue.cq());
  probe.queue.post([&] {
    for (unsigned id = 0; id < 200; ++id) link.write(id);
  });
  EXPECT_TRUE(probe.sequence.reaches(200));
  EXPECT_TRUE(probe.codes().empty());
}

/// A queue that always has a write in flight, for as long as its device takes them.
struct Stream {
  Stream(const Rig& rig, const Device& device)
      : queue(rig.runtime->create_queue(device, {.on_completions =
                                                     [this](Batch batch) {
                                                       sequence.take(batch);
                                                       if (!stopping) link->write(sequence.count());
                                                     },
                                                 .on_error = errors.recorder()})) {
    link.emplace(queue.cq());
    queue.post([this] { link->write(0); });
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { stop(); }

  /// Whether more writes come through, with none lost, repeated or failed so far.
  [[nodiscard]] bool flows() const {
    const std::uint64_t goal = sequence.count() + 100;
    return eventually([&] { return sequence.count() >= goal; }) && sequence.faults() == 0 &&
           errors.size() == 0;
  }
  void stop() {
    stopping = true;
    Journal<bool> stopped;
    if (!queue.post([&] { stopped.add(true); })) std::ignore = stopped.reaches(1);
  }

  Sequence sequence;
  Journal<Error> errors;
  std::atomic<bool> stopping = false;
  Queue queue;
  std::optional<Link> link;
};

class DeadDevice : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Contained, DeadDevice, ::testing::Bool());

TEST_P(DeadDevice, ItsQueuesAreToldOnceNothingSpinsAndAnotherDeviceGoesOn) {
  const Rig rig({.workers = 1});
  const testing::SoftDevice doomed;
  const Device device = rig.runtime->attach(doomed.context(), {.read_events = GetParam()});
  Probe cold(rig, device);
  ASSERT_TRUE(rig.falls_asleep());
  Stream survivor(rig, rig.device);
  Stream hot(rig, device);
  ASSERT_TRUE(hot.flows() && survivor.flows());

  doomed.kill();

  EXPECT_TRUE(survivor.flows());
  ASSERT_TRUE(eventually([&] { return std::ranges::count(codes_of(hot.errors), ENODEV) != 0; }));
  ASSERT_TRUE(cold.errors.reaches(1));
  EXPECT_TRUE(survivor.flows());
  survivor.stop();
  hot.stop();
  EXPECT_TRUE(rig.falls_asleep());
  EXPECT_EQ(cold.codes(), std::vector{ENODEV});
  const std::vector<int> heard =
      codes_of(hot.errors);  // A poll may fail before the cause is known.
  EXPECT_EQ(heard, (heard.size() == 1 ? std::vector{ENODEV} : std::vector{EIO, ENODEV}));
  EXPECT_EQ(error_from([&] { Probe(rig, device); }).code(), std::errc::no_such_device);
}

TEST(Contained, AFailedPollHidesNeitherAnOverrunNorADeathThatFollows) {
  FailingPolls failing;
  const Rig rig({.soft = SoftOptions{}, .runtime = failing.hooks()});
  ASSERT_TRUE(failing.start(rig));
  Probe probe(rig);
  ASSERT_TRUE(probe.errors.reaches(1));

  for (unsigned twice = 0; twice < 2; ++twice) rig.soft->overrun(probe.queue.cq());
  ASSERT_TRUE(probe.errors.reaches(2));
  EXPECT_EQ(probe.codes(), (std::vector{EIO, EOVERFLOW}));
  rig.soft->kill();
  ASSERT_TRUE(probe.errors.reaches(3));
  EXPECT_EQ(probe.codes(), (std::vector{EIO, EOVERFLOW, ENODEV}));
}

TEST(Contained, ErrorsThatWereLoggedBeforeDoNotKeepALastingFaultOutOfTheLog) {
  const Rig rig({.soft = SoftOptions{}});
  const Queue queue = rig.queue({.name = "deaf"});
  Journal<bool> thrown;
  for (unsigned count = 0; count < 4; ++count) queue.post([] { throw std::runtime_error("x"); });
  queue.post([&] { thrown.add(true); });
  ASSERT_TRUE(thrown.reaches(1));

  rig.soft->overrun(queue.cq());
  rig.soft->kill();

  EXPECT_TRUE(eventually([&] { return rig.logged("'deaf'", "overran"); }));
  EXPECT_TRUE(eventually([&] { return rig.logged("'deaf'", "has failed or been removed"); }));
}

TEST(Contained, ADeviceThatDiedCanBeOpenedAgainAndLeavesNothingBehind) {
  const Rig rig;
  const unsigned fds = open_fds();
  for (unsigned life = 0; life < 3; ++life) {
    Journal<DeviceEvent> events;
    const Device device = rig.runtime->open("soft", {.on_event = events.recorder()});
    Probe probe(rig, device);
    ASSERT_TRUE(probe.works());
    testing::SoftDevice(device.context()).kill();
    ASSERT_TRUE(probe.errors.reaches(1));
    ASSERT_TRUE(events.reaches(1));
    EXPECT_EQ(events.at(0).type, IBV_EVENT_DEVICE_FATAL);
  }
  EXPECT_EQ(open_fds(), fds);
}

TEST(Contained, APortFlapReachesTheHostInOrderAndQueuesKeepWorking) {
  Journal<DeviceEvent> events;
  const Rig rig({.device = {.on_event = [&](const DeviceEvent& event) {
                   if (event.type == IBV_EVENT_PORT_ERR || event.type == IBV_EVENT_PORT_ACTIVE) {
                     events.add(event);
                   }
                 }}});
  // NOLINTBEGIN(concurrency-mt-unsafe,cert-env33-c): the guest's own dummy link, by a fixed
  // command.
  if (!rig.soft && std::getenv("CQRT_TEST_GUEST") == nullptr) {
    GTEST_SKIP() << "needs a port to flap";
  }
  const auto set_port = [&](bool up) {
    if (rig.soft) {
      return rig.soft->raise(port_event(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR));
    }
    EXPECT_EQ(std::system(up ? "ip link set net0 up" : "ip link set net0 down"), 0);
  };
  // NOLINTEND(concurrency-mt-unsafe,cert-env33-c)
  Probe flushed(rig);
  Probe bystander(rig);
  Link link(flushed.queue.cq());
  for (unsigned id = 0; id < 10; ++id) ASSERT_EQ(link.receive(id), 0);
  const Stream elsewhere(rig, rig.runtime->open("soft"));
  ASSERT_TRUE(elsewhere.flows());

  set_port(false);
  link.move_to(IBV_QPS_ERR);
  EXPECT_TRUE(events.reaches(1));
  EXPECT_TRUE(elsewhere.flows());
  set_port(true);

  ASSERT_TRUE(events.reaches(2));
  EXPECT_TRUE(elsewhere.flows());
  EXPECT_EQ(events.at(0).type, IBV_EVENT_PORT_ERR);
  EXPECT_EQ(events.all().back().type, IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(events.at(0).port, 1U);
  EXPECT_TRUE(eventually([&] { return flushed.queue.stats().errors[IBV_WC_WR_FLUSH_ERR] == 10; }));
  EXPECT_TRUE(bystander.works());
  EXPECT_TRUE(bystander.codes().empty());
}

TEST(Contained, AQpErrorReachesBothItsQueuesAndAHandlerMayDestroyTheQp) {
  std::optional<Link> link;
  Journal<DeviceEvent> events;
  const Rig rig({.soft = SoftOptions{}, .device = {.on_event = [&](const DeviceEvent& event) {
                                          link->destroy_qp();
                                          events.add(event);
                                        }}});
  Probe sends(rig);
  Probe receives(rig);
  Probe bystander(rig);
  link.emplace(LinkOptions{.send_cq = sends.queue.cq(), .recv_cq = receives.queue.cq()});
  const std::uint32_t qp_num = link->qp()->qp_num;

  rig.soft->raise({.element = {.qp = link->qp()}, .event_type = IBV_EVENT_QP_FATAL});

  ASSERT_TRUE(events.reaches(1));
  EXPECT_EQ(events.at(0).qp_num, qp_num);
  EXPECT_EQ(sends.codes(), std::vector{ECONNABORTED});
  EXPECT_EQ(receives.codes(), std::vector{ECONNABORTED});
  EXPECT_EQ(sends.errors.at(0).event().value().qp_num, qp_num);
  EXPECT_TRUE(bystander.codes().empty());
  EXPECT_EQ(rig.soft->counts().ack_faults, 0U);
}

TEST(Contained, ABorrowedContextsEventsStayTheHostsUntilItForwardsThem) {
  const Rig rig;
  const testing::SoftDevice soft;
  Journal<DeviceEvent> events;
  const Device device = rig.runtime->attach(soft.context(), {.on_event = events.recorder()});
  Probe probe(rig, device);
  soft.overrun(probe.queue.cq());
  EXPECT_TRUE(probe.codes().empty());

  ibv_async_event event{};
  ASSERT_EQ(testing::get_async_event(soft.context(), &event), 0);
  EXPECT_FALSE(device.forward(event));

  ASSERT_TRUE(events.reaches(1));
  EXPECT_EQ(probe.codes(), std::vector{EOVERFLOW});
  probe.queue = {};
  EXPECT_EQ(soft.counts().ack_faults + soft.counts().open_cqs, 0U);
}

TEST(Contained, AnAsyncFdThatWasHandedOverIsGivenBackAsItWas) {
  const std::shared_ptr<ibv_context> context = testing::open_device(device_under_test());
  const int flags = fcntl(context->async_fd, F_GETFL);
  Runtime runtime;
  {
    const Device device = runtime.attach(context.get(), {.read_events = true});
    EXPECT_NE(fcntl(context->async_fd, F_GETFL), flags);
  }
  EXPECT_EQ(fcntl(context->async_fd, F_GETFL), flags);
}

TEST(Contained, AnEventThatTheHostHasNotAckedHangsNoCoreNoOtherCloseAndNoShutdown) {
  Rig rig;
  const testing::SoftDevice soft;
  Journal<std::error_code> closed;
  ibv_async_event event{};
  {
    const Device device = rig.runtime->attach(soft.context());
    const Queue unacked = rig.runtime->create_queue(device, {.on_closed = closed.recorder()});
    soft.overrun(unacked.cq());
    ASSERT_EQ(testing::get_async_event(soft.context(), &event), 0);
    unacked.close();
    ASSERT_TRUE(eventually([&] { return unacked.cq() == nullptr; }));

    EXPECT_TRUE(Probe(rig, device).works());
    rig.runtime.reset();
  }
  EXPECT_EQ(closed.all(), std::vector{std::make_error_code(std::errc::timed_out)});
  EXPECT_TRUE(rig.logged("not acked"));

  testing::ack_async_event(soft.context(), &event);
  EXPECT_TRUE(eventually([&] { return soft.counts().open_channels == 0; }));
  EXPECT_EQ(soft.counts().ack_faults + soft.counts().open_cqs, 0U);
}

TEST(Contained, ThreadsThatWereStartedForSlowDestroysEndAgain) {
  const Rig rig;
  const testing::SoftDevice soft;
  const Device device = rig.runtime->attach(soft.context());
  const unsigned threads_before = live_threads();
  for (unsigned round = 0; round < 2; ++round) {
    std::array<ibv_async_event, 2> events{};
    std::vector<Queue> unacked;
    for (ibv_async_event& event : events) {
      const Queue& queue = unacked.emplace_back(rig.runtime->create_queue(device, {}));
      soft.overrun(queue.cq());
      ASSERT_EQ(testing::get_async_event(soft.context(), &event), 0);
      queue.close();
      ASSERT_TRUE(eventually([&] { return queue.cq() == nullptr; }));
    }
    EXPECT_TRUE(Probe(rig, device).works());
    EXPECT_TRUE(eventually([&] { return live_threads() > threads_before; }));

    for (ibv_async_event& event : events) testing::ack_async_event(soft.context(), &event);
    ASSERT_TRUE(eventually([&] { return live_threads() <= threads_before; }));
  }
}

TEST(Contained, AThrowingCallbackCostsItsOwnQueueAnErrorAndNothingElse) {
  for (const Dispatch dispatch : {Dispatch::pool, Dispatch::core, Dispatch::parallel}) {
    Rig rig({.workers = 2, .soft = SoftOptions{}});
    Probe bystander(rig);
    Journal<Error> errors;
    std::atomic<unsigned> calls = 0;
    const Queue queue =
        rig.queue({.name = "thrower",
                   .budget = 1,
                   .dispatch = dispatch,
                   .on_completions =
                       [&](Batch) {
                         if (++calls == 2) throw std::runtime_error("bad\x1b[0m");
                       },
                   .on_error =
                       [&](const Error& error) {
                         errors.add(error);
                         throw std::logic_error("worse");
                       },
                   .on_closed = [](std::error_code) { throw std::logic_error("worst"); }});
    rig.inject(queue, 0, 5);
    ASSERT_TRUE(errors.reaches(1));
    queue.fence([] { throw std::runtime_error("in a fence"); });
    ASSERT_TRUE(errors.reaches(2));

    EXPECT_EQ(calls, 5U);
    EXPECT_EQ(errors.at(0).code(), std::errc::interrupted);
    EXPECT_TRUE(mentions(errors.at(0), R"(queue 'thrower': on_completions threw: bad\x1b[0m)"));
    EXPECT_TRUE(bystander.works());
    EXPECT_TRUE(bystander.codes().empty());
    rig.runtime.reset();
    EXPECT_TRUE(rig.logged("on_error threw: worse"));
    EXPECT_TRUE(rig.logged("on_closed threw: worst"));
  }
}

TEST(Contained, APollArmOrReadThatFailsOnceStrandsNothing) {
  for (const std::string call : {"ibv_poll_cq", "ibv_req_notify_cq", "ibv_get_cq_event"}) {
    const Rig rig({.wait = WaitMode::event, .soft = SoftOptions{}});
    Probe probe(rig);
    ASSERT_TRUE(rig.falls_asleep());
    rig.soft->fail_call(1, EIO, call);
    for (unsigned round = 0; round < 3; ++round) {
      ASSERT_TRUE(probe.works()) << call;
      ASSERT_TRUE(rig.falls_asleep());
    }
    if (call != "ibv_get_cq_event") {
      ASSERT_TRUE(probe.errors.reaches(1));
      EXPECT_TRUE(mentions(probe.errors.at(0), call));
    }
    const Link link(probe.queue.cq());
    Journal<std::error_code> retired;
    probe.queue.retire(link.qp(), retired.recorder());
    ASSERT_TRUE(retired.reaches(1));
    EXPECT_FALSE(retired.at(0)) << call;
    EXPECT_LE(probe.errors.size(), 1U);
  }
}

TEST(Contained, AFailureAtAnyStepOfSetUpNamesTheCallLeaksNothingAndARetryWorks) {
  const testing::SoftDevice soft;
  const Rig warm_up;  // So that what libraries open once is not counted.
  const unsigned fds = open_fds();
  const unsigned threads = live_threads();
  std::vector<std::string> failures;
  for (unsigned nth = 1; failures.size() == nth - 1; ++nth) {
    {
      Runtime runtime(config_for(
          {.cores = 2, .adjust = [](Config& config) { config.log_level = LogLevel::off; }}));
      const auto set_up = [&] {
        const Device device = runtime.attach(soft.context(), {.read_events = true});
        const std::array queues = {runtime.create_queue(device, {}),
                                   runtime.create_queue(device, {})};
        soft.fail_call(0, 0);
      };
      soft.fail_call(nth, ENOSPC);
      if (const Error error = error_from(set_up); error.code()) {
        EXPECT_EQ(error.code(), std::errc::no_space_on_device);
        failures.emplace_back(error.what());
        EXPECT_FALSE(error_from(set_up).code());
      }
    }
    EXPECT_EQ(soft.counts().open_cqs + soft.counts().open_channels, 0U);
    EXPECT_EQ(open_fds(), fds);
    EXPECT_TRUE(eventually([&] { return live_threads() <= threads; }));
  }
  const std::array calls = {"ibv_query_device", "ibv_create_comp_channel", "ibv_create_cq",
                            "ibv_create_comp_channel", "ibv_create_cq"};
  ASSERT_EQ(failures.size(), calls.size());
  for (std::size_t step = 0; step < calls.size(); ++step) {
    EXPECT_NE(failures[step].find(calls.at(step)), std::string::npos) << failures[step];
  }
}

/// Lowers a resource limit for a while.
class Limit {
 public:
  Limit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource, &before_);
    const rlimit lowered{value, before_.rlim_max};
    setrlimit(resource, &lowered);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

TEST(Contained, RunningOutOfFdsAtAnyStepOfOpenIsAnErrorThatLeaksNothingAndARetryWorks) {
  const Rig rig;
  const auto set_up = [&] {
    const Device device = rig.runtime->open(device_under_test());
    const Queue queue = rig.runtime->create_queue(device, {});
  };
  set_up();  // So that what libraries open once is not counted.
  const unsigned fds = open_fds();
  const int lowest_free = dup(STDERR_FILENO);
  close(lowest_free);
  unsigned failures = 0;
  for (;; ++failures) {
    std::optional<Limit> limit(std::in_place, RLIMIT_NOFILE, lowest_free + failures);
    const Error error = error_from(set_up);
    limit.reset();
    EXPECT_TRUE(eventually([&] { return open_fds() == fds; })) << error.what();
    if (!error.code()) break;
    EXPECT_TRUE(error.code().value() == EMFILE && mentions(error, "device '") &&
                mentions(error, "ulimit -n"))
        << error.what();
  }
  EXPECT_GE(failures, 2U);  // The async fd and the channel.
  EXPECT_TRUE(Probe(rig, rig.runtime->open(device_under_test())).works());
}

TEST(Contained, AnOpenThatFailsAtItsLastStepClosesItsContextAndDropsItsCallback) {
  const std::shared_ptr<ibv_context> warm_up = testing::open_device(device_under_test());
  Runtime runtime(config_for(
      {.adjust = [&](Config& config) { config.cores[0].vector = warm_up->num_comp_vectors; }}));
  const unsigned fds = open_fds();
  const auto captured = std::make_shared<int>();
  const Error error = error_from([&] {
    std::ignore =
        runtime.open(device_under_test(), {.on_event = [captured](const DeviceEvent&) {}});
  });
  EXPECT_TRUE(mentions(error, "vector")) << error.what();
  EXPECT_EQ(open_fds(), fds);
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(Contained, ALockedMemoryLimitIsNamedWithItsCureAndASmallerQueueStillFits) {
  const Rig rig({.soft = SoftOptions{.cqs_lock_memory = true}});
  const Limit limit(RLIMIT_MEMLOCK, 64 * 1024);
  const Error error = error_from([&] { Probe(rig, 30'000); });
  EXPECT_EQ(error.code(), std::errc::not_enough_memory);
  for (const char* part : {"ibv_create_cq", "depth 30000", "64 KiB", "ulimit -l"}) {
    EXPECT_TRUE(mentions(error, part)) << error.what();
  }
  EXPECT_TRUE(Probe(rig, 16).works());
}

// In the child: every call is refused, and destroying everything harms nothing.
bool child_is_refused(Rig& rig, Probe& probe, Subscription& timer, ibv_qp* qp) {
  const auto refused = [](std::error_code code) { return code == std::errc::no_child_process; };
  const Core core = rig.runtime->cores()[0];
  ibv_wc entry{};
  const bool all_refused =
      refused(error_from([&] { std::ignore = rig.queue({}); }).code()) &&
      refused(error_from([&] { std::ignore = rig.runtime->open("soft"); }).code()) &&
      refused(error_from([&] { std::ignore = core.after({}, [] {}); }).code()) &&
      refused(probe.queue.fence([] {})) && refused(probe.queue.resize(8)) &&
      refused(probe.queue.retire(qp, [](std::error_code) {})) &&
      refused(probe.queue.wait({&entry, 1}).error) && refused(core.post([] {}));
  probe.queue.close();
  probe.queue = {};
  timer.cancel();
  rig.device = {};
  rig.runtime.reset();
  return all_refused;
}

TEST(Contained, AForkedChildThatExitsRunsTheDestructorsOfStaticsAndTheParentLosesNothing) {
  static std::optional<Rig> rig;
  static std::optional<Probe> probe;
  static Subscription timer;
  static Lease lease;
  rig.emplace(RigOptions{.workers = 1, .device = {.on_event = [](const DeviceEvent&) {}}});
  probe.emplace(*rig);
  timer = rig->runtime->cores()[0].every(std::chrono::hours(1), [] {});
  {
    const Queue leasing = rig->queue({.on_completions = [](Batch batch) { lease = batch.keep(); }});
    Link link(leasing.cq());
    ASSERT_EQ(link.write(0), 0);
    ASSERT_TRUE(eventually([&] { return leasing.stats().handler_time.count() != 0; }));
  }
  ASSERT_TRUE(probe->works() && rig->falls_asleep());

  std::ignore = std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(0);  // NOLINT(concurrency-mt-unsafe): the child has one thread.
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);

  EXPECT_EQ(status, 0);
  EXPECT_TRUE(probe->works());
  EXPECT_TRUE(probe->codes().empty());
  probe.reset();
  rig.reset();
}

TEST(Contained, AForkedChildGetsErrorsAndTheParentLosesNothing) {
  Rig rig({.workers = 1, .wait = WaitMode::event});
  Probe probe(rig);
  Link link(probe.queue.cq());
  Subscription timer = rig.runtime->cores()[0].every(std::chrono::hours(1), [] {});
  std::uint64_t posted = 0;
  for (unsigned round = 0; round < 3; ++round) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    ASSERT_TRUE(rig.falls_asleep());  // A sanitizer's allocator is not safe to fork while in use.
#endif
    for (unsigned count = 0; count < 100; ++count) ASSERT_EQ(link.write(posted++), 0);
    const pid_t child = fork();
    if (child == 0) _exit(child_is_refused(rig, probe, timer, link.qp()) ? 0 : 1);
    for (unsigned count = 0; count < 100; ++count) ASSERT_EQ(link.write(posted++), 0);
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    ASSERT_TRUE(probe.sequence.reaches(posted));
  }
  ASSERT_TRUE(rig.falls_asleep());
  EXPECT_TRUE(probe.works());
  EXPECT_TRUE(probe.codes().empty());
}

}  // namespace
}  // namespace cqrt::test
