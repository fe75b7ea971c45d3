#include <fcntl.h>
#include <glob.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <deque>
#include <random>
#include <thread>

#include "affinity/kernel_files.h"
#include "cli/top/client.h"
#include "runtime/monitor/unix_socket.h"
#include "tests/monitor/scene.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using detail::Readers;
using detail::Snapshot;

/// Its answer is several times a socket's buffer.
Stats large_stats() {
  Stats stats = made_up_stats(1, 1);
  stats.queues[0].name.assign(std::size_t{2} << 20U, 'n');
  return stats;
}

/// A reader that does only what it is told to.
struct Connection {
  explicit Connection(const std::string& path) {
    EXPECT_TRUE(eventually([&] { return detail::connect_to(socket, path) == 0; }));
  }
  bool sees(short event) const {
    pollfd wait{socket.get(), event, 0};
    return poll(&wait, 1, 0) == 1 && (wait.revents & event) != 0;
  }
  bool answered() const {
    return eventually([this] { return sees(POLLIN); });
  }
  std::string read_to_end() const {
    std::string all;
    std::array<char, 65536> buffer{};
    for (ssize_t count = 0;
         answered() && (count = read(socket.get(), buffer.data(), buffer.size())) > 0;) {
      all.append(buffer.data(), static_cast<std::size_t>(count));
    }
    return all;
  }

  detail::OwnedFd socket = detail::make_unix_socket(SOCK_STREAM);
};

/// The folder under /proc of the server's thread; empty if there is none.
std::string server_thread() {
  glob_t tasks{};
  glob("/proc/self/task/*", 0, nullptr, &tasks);  // NOLINT(concurrency-mt-unsafe): no ~ in it.
  std::string found;
  for (const std::string task : std::span(tasks.gl_pathv, tasks.gl_pathc)) {
    if (affinity::read_text(task + "/comm").starts_with("cqrt-stats")) found = task;
  }
  globfree(&tasks);
  return found;
}

class SocketTest : public ::testing::Test, protected Scene {
 protected:
  Snapshot fetch() const { return top::fetch_snapshot(path, 60s); }
  /// Waits for a snapshot that `expected` holds for.
  bool shows(const std::function<bool(const Stats&)>& expected) const {
    return eventually([&] { return expected(fetch().stats); });
  }
  Error refusal() const {
    return error_from([this] { const Rig rig(rig_options()); });
  }
  /// Zero if there is no such file.
  mode_t mode() const {
    struct stat file {};
    return lstat(path.c_str(), &file) == 0 ? file.st_mode : 0;
  }
};

TEST(WireTest, CarriesEveryField) {
  Snapshot sent{.pid = 7, .program = "d", .started = 8ns, .uptime = 9ns};
  sent.stats.cores = {{1,
                       0,
                       "g",
                       2ns,
                       3ns,
                       4ns,
                       5,
                       6,
                       7,
                       8,
                       9,
                       detail::Duration::max(),
                       {{1, 2}, 3},
                       {{4}, 5},
                       {{6}, 7},
                       {{"q", 10ns}},
                       {{8}, 9}},
                      {}};
  sent.stats.queues = {{UINT64_MAX,
                        "\xff\n",
                        1,
                        2,
                        {{IBV_WC_WR_FLUSH_ERR, 3}},
                        4,
                        5,
                        6,
                        7,
                        true,
                        8,
                        9,
                        10ns,
                        11ns,
                        Holder::waiter,
                        12,
                        13,
                        14,
                        15ns}};
  sent.stats.dropped_log_lines = 12;
  sent.stats.on_event_stuck = 13ns;
  sent.stats.log_stuck = 14ns;
  sent.stats.cores[0].pool = 20;
  sent.stats.cores[0].workers = {{21, 22ns, 23ns, 24ns, 25ns, 26, "w"}};
  sent.stats.queues[0].slow_calls = 27;
  sent.stats.queues[0].endpoints = 28;
  sent.stats.queues[0].busiest_endpoints = {{"e", 29, {30, 31, 32, 33, 34, 35, 36}}};
  sent.stats.slow_limit = 37ns;
  sent.stats.slow_calls = 38;
  sent.stats.latest_slow_calls = {{39, "q", "t", 40ns, 41ns, std::chrono::system_clock::now()}};
  sent.stats.shared_receives = {{42, "r", {43, 44, 45, 46, 47, 48, 49, true}}};

  const Snapshot got = detail::decode(detail::encode(sent));

  // A field that stats.h gains fails to compile here, until the wire carries it too.
  const auto core = [](const Snapshot& snapshot) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s] =
        snapshot.stats.cores.at(0);
    const auto& [t, u, v, w, x, y, z] = s.at(0);
    return std::tuple(a, b, c, d, e, f, g, h, i, j, k, l, m.buckets, m.sum, n.buckets, n.sum,
                      o.buckets, o.sum, p.at(0).queue, p.at(0).time, q.buckets, q.sum, r, t, u, v,
                      w, x, y, z);
  };
  const auto queue = [](const Snapshot& snapshot) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v] =
        snapshot.stats.queues.at(0);
    const auto& [w, x, y] = v.at(0);
    const auto& [y1, y2, y3, y4, y5, y6, y7] = y;
    return std::tuple(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, w, x, y1, y2,
                      y3, y4, y5, y6, y7);
  };
  const auto rest = [](const Snapshot& snapshot) {
    const auto& [cores, queues, a, b, c, d, e, calls, receives] = snapshot.stats;
    const auto& [f, g, h, i, j, k] = calls.at(0);
    const auto& [l, m, srq] = receives.at(0);
    const auto& [n, o, p, q, r, s, t, u] = srq;
    return std::tuple(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u);
  };
  EXPECT_TRUE(core(got) == core(sent));
  EXPECT_TRUE(queue(got) == queue(sent));
  EXPECT_TRUE(rest(got) == rest(sent));
  EXPECT_FALSE(got.stats.cores.at(1).cpu);
  EXPECT_TRUE(got.pid == 7 && got.program == "d" && got.started == 8ns && got.uptime == 9ns);
}

/// The message for a snapshot whose fields are these bytes, of which there are few.
std::string message(const std::string& record) {
  return std::string("cqrtstat\1\0\0\0", 12) + static_cast<char>(record.size() + 1) +
         std::string(3, '\0') + static_cast<char>(record.size()) + record;
}

/// The message for a snapshot that is empty but for one queue, whose fields are these bytes.
std::string message_with_queue(const std::string& record) {
  return message(std::string(5, '\0') + '\1' + static_cast<char>(record.size()) + record +
                 std::string(8, '\0'));
}

/// What release 0.1.0 sends for the queue "q" on core 3, which has the id 1.
std::string released_queue() { return "\1\1q\3" + std::string(11, '\0'); }

TEST(WireTest, AVersionHasFixedBytesAndMayGainOrLackFieldsAtTheEnd) {
  const std::string whole = "\xac\2\1d\3\4" + std::string(10, '\0');

  EXPECT_EQ(detail::encode({300, "d", 3ns, 4ns, {}}), message(whole));
  EXPECT_EQ(detail::decode(message(whole + "later")).uptime, 4ns);
  EXPECT_EQ(detail::decode(message("\xac\2\1d")).program, "d");
  const std::string of_release_0_1("\xac\2\1d\3\4\0\0\7", 9);
  EXPECT_EQ(detail::decode(message(of_release_0_1)).stats.dropped_log_lines, 0U);
}

TEST(WireTest, TheHolderComesAfterAllThatAReleasedReaderKnows) {
  const QueueStats queue{.id = 1,
                         .name = "q",
                         .core = 3,
                         .holder = Holder::pool,
                         .holder_core = 4,
                         .loans = 5,
                         .moves = 6,
                         .cq_wait = 7ns};
  EXPECT_EQ(detail::encode({.stats = {.queues = {queue}}}),
            message_with_queue(released_queue() + "\1\4\5\6\7" + std::string(3, '\0')));
}

TEST(WireTest, AReleasedDaemonsQueueIsHeldByItsOwnCore) {
  const QueueStats queue = detail::decode(message_with_queue(released_queue())).stats.queues.at(0);
  EXPECT_EQ(queue.holder, Holder::core);
  EXPECT_EQ(queue.holder_core, 3U);
  EXPECT_EQ(queue.loans + queue.moves, 0U);
}

TEST(WireTest, AHolderThatOnlyALaterDaemonKnowsIsNoError) {
  const Snapshot got = detail::decode(
      message_with_queue(released_queue() + "\x09\4\5\6" + std::string(4, '\0') + "later"));
  EXPECT_EQ(static_cast<int>(got.stats.queues.at(0).holder), 9);
  EXPECT_EQ(got.stats.queues.at(0).moves, 6U);
}

TEST(WireTest, RefusesAnotherVersionOrProtocol) {
  std::string message = detail::encode({});
  message[8] = 2;
  EXPECT_TRUE(mentions(error_from([&] { detail::decode(message); }), "speaks version 2"));
  EXPECT_TRUE(mentions(error_from([] { detail::decode("HTTP/1.1 400 Bad Request"); }), "not cqrt"));
}

TEST(WireTest, ADamagedMessageIsDecodedOrRefusedAndACutOneIsRefused) {
  const std::string whole = detail::encode({.stats = made_up_stats(2, 5)});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(detail::decode(whole.substr(0, size)), Error) << size;
  }
  std::mt19937 random(1);
  unsigned refused = 0;
  for (unsigned round = 0; round < 2000; ++round) {
    std::string message = whole;
    for (int flip = 0; flip < 3; ++flip) {
      message[random() % message.size()] = static_cast<char>(random());
    }
    if (error_from([&] { detail::decode(message); }).code()) ++refused;
  }
  EXPECT_GT(refused, 0U);
}

TEST_F(SocketTest, ServesTheRuntimesCountersAndLeavesNothingBehind) {
  const unsigned fds = open_fds();
  for (int run = 0; run < 3; ++run) {
    Sequence seen;
    const Rig rig(rig_options());
    const Queue queue = rig.queue({.name = "disk", .on_completions = seen.handler()});
    rig.inject(queue, 0, 100);
    ASSERT_TRUE(seen.reaches(100));

    const Snapshot snapshot = fetch();
    EXPECT_EQ(snapshot.pid, static_cast<unsigned>(getpid()));
    EXPECT_EQ(snapshot.stats.queues.at(0).name, "disk");
    EXPECT_EQ(snapshot.stats.queues.at(0).completions, 100U);
  }
  EXPECT_EQ(mode(), 0U);
  EXPECT_EQ(open_fds(), fds);
}

TEST_F(SocketTest, ADaemonThatEndsIsNoticed) {
  RigOptions options = rig_options();
  options.runtime.host_cores = 1;  // One that is never polled wakes for nothing.
  Rig rig(options);
  fetch();
  rig.runtime.reset();
  EXPECT_TRUE(top::daemon_is_away(error_from([this] { fetch(); })));
}

TEST_F(SocketTest, AnswersWhileTheDaemonIsStarting) {
  RigOptions options = rig_options();
  options.runtime.on_start = [this](const Core&) { EXPECT_NO_THROW(fetch()); };
  const Rig rig(options);
}

TEST_F(SocketTest, ShowsChangesThatWakeNoCore) {
  RigOptions options = rig_options();
  options.runtime.host_cores = 1;
  const Rig rig(options);
  Queue queue = rig.queue({.core = 0});
  ASSERT_TRUE(shows([](const Stats& stats) { return stats.queues.size() == 1; }));

  rig.inject(queue, 0);
  ASSERT_TRUE(shows([](const Stats& stats) { return stats.queues.at(0).ring_fill == 1; }));
  ibv_wc entry{};
  ASSERT_EQ(queue.wait({&entry, 1}).count, 1U);
  ASSERT_TRUE(shows([](const Stats& stats) { return stats.queues.at(0).ring_fill == 0; }));

  queue = {};
  ASSERT_TRUE(shows([](const Stats& stats) { return stats.queues.empty(); }));
  const Queue unpolled = rig.queue({.group = "host"});
  EXPECT_TRUE(shows([](const Stats& stats) { return stats.queues.size() == 1; }));
}

TEST_F(SocketTest, ShowsAPostedCallbackThatIsStuckOnAWorker) {
  const Rig rig(rig_options(/*workers=*/1));
  Latch latch;
  const Queue queue = rig.queue({.on_completions = [](Batch) {}});
  queue.post([&] { latch.wait(); });
  EXPECT_TRUE(shows([](const Stats& stats) { return !stats.cores.at(0).stuck.empty(); }));
  latch.open();
}

TEST_F(SocketTest, HasNoThreadUnlessTheConfigAsks) {
  const Rig rig({.soft = testing::SoftOptions{}});
  EXPECT_TRUE(eventually([] { return server_thread().empty(); }));
}

TEST_F(SocketTest, IsForItsOwnerOnlyWhateverTheUmask) {
  const mode_t usual = umask(0);
  const Rig rig(rig_options());
  EXPECT_EQ(umask(usual), 0U);
  EXPECT_EQ(mode(), S_IFSOCK | 0600U);
}

TEST_F(SocketTest, EveryFdClosesOnExec) {
  const auto inherited = [] {
    unsigned count = 0;
    for (int fd = 0; fd < 1024; ++fd) count += fcntl(fd, F_GETFD) == 0 ? 1 : 0;
    return count;
  };
  const unsigned before = inherited();
  const auto server = serve(large_stats());
  const Connection slow(path);
  ASSERT_TRUE(slow.answered());
  EXPECT_EQ(inherited(), before);
}

TEST_F(SocketTest, ReplacesAStaleSocket) {
  ASSERT_EQ(detail::bind_to(detail::make_unix_socket(SOCK_STREAM), path), 0);
  EXPECT_TRUE(mentions(error_from([this] { fetch(); }), "its daemon has ended"));

  const Rig rig(rig_options());
  EXPECT_EQ(fetch().stats.cores.size(), 1U);
}

TEST_F(SocketTest, LeavesALiveSocketToItsOwner) {
  const auto owner = serve(made_up_stats(7, 0));
  const Error error = refusal();
  EXPECT_EQ(error.code(), std::errc::address_in_use);
  EXPECT_TRUE(mentions(error, path)) << error.what();
  EXPECT_EQ(fetch().stats.cores.size(), 7U);
}

TEST_F(SocketTest, LeavesASocketOfAnyTypeThatIsOnlyBoundSoFar) {
  for (const int type : {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET}) {
    const detail::OwnedFd owner = detail::make_unix_socket(type);
    ASSERT_EQ(detail::bind_to(owner, path), 0);
    EXPECT_EQ(refusal().code(), std::errc::address_in_use) << type;
    ASSERT_EQ(unlink(path.c_str()), 0);
  }
}

TEST_F(SocketTest, OfThoseThatRaceForAStaleSocketOneWins) {
  for (int round = 0; round < 30; ++round) {
    ASSERT_EQ(detail::bind_to(detail::make_unix_socket(SOCK_STREAM), path), 0);
    std::array<std::optional<detail::Listener>, 3> rivals;
    {
      std::vector<std::jthread> threads;
      threads.reserve(rivals.size());
      for (auto& rival : rivals) {
        threads.emplace_back([&] { error_from([&] { rival.emplace(path); }); });
      }
    }
    ASSERT_EQ(std::ranges::count_if(rivals, [](const auto& one) { return one.has_value(); }), 1);
  }
}

TEST_F(SocketTest, NeverRemovesAnotherKindOfFile) {
  const std::string stale = folder.path() + "/stale";
  ASSERT_EQ(detail::bind_to(detail::make_unix_socket(SOCK_STREAM), stale), 0);
  folder.write("/file", "precious");
  folder.write("/folder/inside", "");
  ASSERT_EQ(symlink("stale", (folder.path() + "/link").c_str()), 0);
  ASSERT_EQ(symlink("nowhere", (folder.path() + "/dangling").c_str()), 0);
  ASSERT_EQ(mkfifo((folder.path() + "/fifo").c_str(), 0600), 0);

  for (const char* const name : {"/file", "/folder", "/folder/", "/link", "/dangling", "/fifo"}) {
    path = folder.path() + name;
    const mode_t before = mode();
    EXPECT_TRUE(mentions(refusal(), "not a socket")) << name << ": " << refusal().what();
    EXPECT_EQ(mode(), before) << name;
  }
}

TEST_F(SocketTest, RefusesAPathThatCannotWork) {
  path = folder.path() + "/missing/s";
  EXPECT_TRUE(mentions(refusal(), "a folder that exists")) << refusal().what();

  path = folder.path() + '/';
  path.resize(108, 'x');
  EXPECT_EQ(refusal().code(), std::errc::invalid_argument);
  EXPECT_TRUE(mentions(refusal(), "107")) << refusal().what();
  EXPECT_TRUE(mentions(error_from([this] { fetch(); }), "use a shorter"));

  path.pop_back();
  EXPECT_FALSE(refusal().code());

  path = folder.path() + std::string("/a\0b", 4);
  EXPECT_EQ(refusal().code(), std::errc::invalid_argument);
}

TEST_F(SocketTest, LeavesASocketThatHasTakenItsPlace) {
  auto first = serve(made_up_stats(1, 0));
  ASSERT_EQ(unlink(path.c_str()), 0);
  const auto second = serve(made_up_stats(2, 0));
  first.reset();
  EXPECT_EQ(fetch().stats.cores.size(), 2U);
}

TEST_F(SocketTest, RemovesARelativePathAfterTheFolderHasChanged) {
  const detail::OwnedFd usual(open(".", O_PATH | O_CLOEXEC), "open");
  ASSERT_EQ(chdir(folder.path().c_str()), 0);
  std::optional<detail::Listener> listener("s");
  ASSERT_EQ(fchdir(usual.get()), 0);
  ASSERT_NE(mode(), 0U);
  listener.reset();
  EXPECT_EQ(mode(), 0U);
}

TEST_F(SocketTest, AForkedChildLeavesItAlone) {
  Rig rig(rig_options());
  const pid_t child = fork();
  if (child == 0) {
    rig.runtime.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(fetch().stats.cores.size(), 1U);
}

/// Makes a runtime, and forks. The child makes another, and writes what came of it to `answer`.
[[noreturn]] void daemonise(const Config& config, bool parent_ends, int answer) {
  auto runtime = std::make_unique<Runtime>(config);
  if (const pid_t child = fork(); child != 0) _exit(parent_ends ? 0 : waitpid(child, nullptr, 0));
  const Error error = error_from([&] { runtime = std::make_unique<Runtime>(config); });
  const bool serves = !error.code() && top::fetch_snapshot(config.stats_socket, 60s).pid ==
                                           static_cast<unsigned>(getpid());
  const int result = serves ? 0 : error.code().value();
  _exit(write(answer, &result, sizeof result) < 0 ? 1 : 0);
}

TEST_F(SocketTest, PassesToTheChildOfAParentThatHasEndedAndOfNoOther) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a sanitizer cannot follow threads that start after a fork of several";
#endif
  for (const bool parent_ends : {true, false}) {
    std::array<int, 2> answer{};
    ASSERT_EQ(pipe(answer.data()), 0);
    const pid_t parent = fork();
    if (parent == 0) {
      Config config = config_for({});
      config.stats_socket = path + (parent_ends ? "" : "2");
      daemonise(config, parent_ends, answer[1]);
    }
    close(answer[1]);
    int result = -1;
    EXPECT_GT(read(answer[0], &result, sizeof result), 0);  // The parent is not reaped yet.
    EXPECT_EQ(result, parent_ends ? 0 : EADDRINUSE);
    waitpid(parent, nullptr, 0);
    close(answer[0]);
  }
}

TEST_F(SocketTest, ShowsWhatHoldsUpAShutdown) {
  Rig rig(rig_options());
  StuckQueue stuck(rig, "disk");
  const std::jthread stopper([&rig] { rig.runtime.reset(); });
  EXPECT_TRUE(eventually([&] { return rig.logged("has been closing"); }));
  EXPECT_NO_THROW(EXPECT_EQ(fetch().stats.cores.at(0).stuck.at(0).queue, "disk"));
  stuck.latch.open();
}

TEST_F(SocketTest, ItsThreadSleepsOnceNobodyAsks) {
  const auto server = serve(large_stats());
  fetch();
  const std::string status = server_thread() + "/status";
  // The file has the thread's state and its count of context switches.
  const auto state = [&status] {
    const std::string text = affinity::read_text(status);
    const bool asleep = text.find("S (sleeping)") != std::string::npos;
    return asleep ? text.substr(text.find("voluntary_ctxt")) : std::string();
  };
  EXPECT_TRUE(eventually([&] {
    const std::string before = state();
    std::this_thread::sleep_for(300ms);
    return !before.empty() && state() == before;
  }));
}

TEST_F(SocketTest, SilentReadersHoldBoundedFdsAndDelayNobody) {
  const auto server = serve(large_stats());
  const unsigned fds = open_fds();
  std::deque<Connection> silent;
  for (int count = 0; count < 200; ++count) silent.emplace_back(path);

  EXPECT_EQ(fetch().stats.queues.size(), 1U);
  EXPECT_TRUE(eventually([&] { return open_fds() <= fds + 200 + Readers::most_readers; }));
  EXPECT_TRUE(silent.front().sees(POLLHUP));
  EXPECT_EQ(detail::decode(silent.back().read_to_end()).stats.queues.size(), 1U);

  silent.clear();
  EXPECT_TRUE(eventually([&] { return open_fds() == fds; }));
}

TEST(ReadersTest, OldAnswersAreBoundedAndAReaderThatReadsIsKept) {
  Readers readers(1h);
  std::deque<detail::OwnedFd> ends;
  std::vector<std::weak_ptr<const std::string>> answers;
  detail::Time now;
  std::vector<char> buffer(std::size_t{1} << 18U);
  for (int count = 0; count < 8; ++count) {
    std::array<int, 2> pair{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()), 0);
    ends.emplace_back(pair[0], "socketpair");
    const auto answer = std::make_shared<const std::string>(Readers::most_old_bytes / 2, 'x');
    answers.push_back(answer);
    readers.add(pair[1], answer, now += 1ms);
    ASSERT_GT(read(ends.front().get(), buffer.data(), buffer.size()), 0);
    readers.serve(now += 1ms);
  }
  EXPECT_FALSE(answers.front().expired());
  EXPECT_EQ(std::ranges::count_if(answers, [](const auto& one) { return !one.expired(); }), 3);
}

TEST_F(SocketTest, DropsAReaderThatTakesTooLong) {
  const auto server = serve(large_stats(), /*patience=*/20ms);
  const Connection slow(path);
  EXPECT_TRUE(eventually([&] { return slow.sees(POLLHUP); }));
}

TEST_F(SocketTest, TakesNoInputAndSurvivesReadersThatHangUp) {
  const auto server = serve(large_stats());
  for (int count = 0; count < 20; ++count) const Connection gone(path);
  const Connection noisy(path);
  const std::string garbage(4096, '\xff');
  EXPECT_TRUE(eventually([&] {
    return send(noisy.socket.get(), garbage.data(), garbage.size(), MSG_NOSIGNAL) < 0 &&
           errno == EPIPE;
  }));
  EXPECT_EQ(detail::decode(noisy.read_to_end()).stats.queues.size(), 1U);
}

TEST_F(SocketTest, CompletionsFlowWhileReadersMisbehave) {
  Sequence seen;
  const Rig rig(rig_options());
  const Queue queue =
      rig.queue({.name = large_stats().queues[0].name, .on_completions = seen.handler()});
  std::deque<Connection> silent;
  for (unsigned round = 0; round < 50; ++round) {
    ASSERT_TRUE(silent.emplace_back(path).answered());
    rig.inject(queue, round * 10UL, 10);
    ASSERT_TRUE(seen.reaches(round * 10UL + 10));
  }
}

// UBSan needs a pipe to check a virtual call, and reports a false fault if it gets none.
#ifndef __SANITIZE_ADDRESS__
TEST_F(SocketTest, SaysThatItIsOutOfFdsAndRecovers) {
  const Rig rig(rig_options());
  const detail::OwnedFd reader = detail::make_unix_socket(SOCK_STREAM);
  fetch();
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit tight{3, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &tight);
  const int error = detail::connect_to(reader, path);
  const bool said = eventually([&] { return rig.logged("cannot answer", "ulimit -n"); });
  setrlimit(RLIMIT_NOFILE, &usual);

  EXPECT_EQ(error, 0);
  EXPECT_TRUE(said);
  EXPECT_EQ(fetch().stats.cores.size(), 1U);
}
#endif

TEST_F(SocketTest, CarriesAHundredThousandQueues) {
  const auto server = serve(made_up_stats(64, 100'000));
  const Snapshot snapshot = fetch();
  ASSERT_EQ(snapshot.stats.queues.size(), 100'000U);
  EXPECT_EQ(snapshot.stats.queues.back().name, "queue-99999");
}

TEST_F(SocketTest, AReaderGivesUpOnADaemonThatNeverAnswers) {
  const detail::Listener deaf(path);
  EXPECT_EQ(error_from([this] { top::fetch_snapshot(path, 30ms); }).code(), std::errc::timed_out);
}

}  // namespace
}  // namespace cqrt::test
