// Other tests claim CPUs at the same time, so these claim CPUs that no machine here has, and look
// only at their own processes.

#include "affinity/claims.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>
#include <stdexcept>

#include "affinity/cpu_list.h"

namespace cqrt::affinity {
namespace {

using List = std::vector<Claim>;

constexpr unsigned far_cpu = max_cpus - 1;

List of_process(pid_t process, List claims = read_claims()) {
  std::erase_if(claims, [process](const Claim& claim) { return claim.process != process; });
  return claims;
}

Claims::Choose just(const List& claims) {
  return [claims](const List&) { return claims; };
}

TEST(ClaimsTest, EachRuntimeOfAProcessSeesTheOthersAndGivesUpOnlyItsOwn) {
  const Claim core{.cpu = far_cpu, .process = getpid()};
  const Claim worker{.cpu = far_cpu, .for_worker = true, .process = getpid()};
  std::optional<Claims> first(std::in_place, just({worker, core}));
  {
    const Claims second([&](const List& others) {
      EXPECT_EQ(of_process(getpid(), others), (List{core, worker}));
      return List{core};
    });
    EXPECT_EQ(of_process(getpid()), (List{core, core, worker}));
    first.reset();
    EXPECT_EQ(of_process(getpid()), List{core});
  }
  EXPECT_EQ(of_process(getpid()), List{});
}

TEST(ClaimsTest, TheyEndWithTheirProcessEvenIfItsChildLivesOn) {
  std::array<int, 2> ready{};
  std::array<int, 2> until_the_end{};
  ASSERT_EQ(pipe(ready.data()) + pipe(until_the_end.data()), 0);
  pid_t survivor = 0;
  const pid_t daemon = fork();
  if (daemon == 0) {
    close(until_the_end[1]);
    const Claims claims(just({{.cpu = far_cpu - 1}}));
    survivor = fork();
    if (survivor != 0 && write(ready[1], &survivor, sizeof survivor) < 0) _exit(1);
    _exit(static_cast<int>(read(until_the_end[0], &survivor, 1)));
  }
  ASSERT_GT(read(ready[0], &survivor, sizeof survivor), 0);
  EXPECT_EQ(of_process(daemon), (List{{.cpu = far_cpu - 1, .process = daemon}}));

  kill(daemon, SIGKILL);
  ASSERT_EQ(waitpid(daemon, nullptr, 0), daemon);
  const List left = read_claims();
  EXPECT_EQ(of_process(daemon, left).size() + of_process(survivor, left).size(), 0U);
  for (const int fd : {ready[0], ready[1], until_the_end[0], until_the_end[1]}) close(fd);
}

TEST(ClaimsTest, AChildThatClosesEveryFdMakesItsOwnAndLeavesItsParentsAlone) {
  std::optional<Claims> parents(std::in_place, just({{.cpu = far_cpu}}));
  const pid_t child = fork();
  if (child == 0) {
    for (int fd = 3; fd < 256; ++fd) close(fd);
    const Claims own(just({{.cpu = far_cpu}}));
    parents.reset();
    _exit(static_cast<int>(10 * of_process(getppid()).size() + of_process(getpid()).size()));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 11);
}

TEST(ClaimsTest, AChoiceThatThrowsClaimsNothingAndEndsItsTurn) {
  EXPECT_THROW(Claims([](const List&) -> List { throw std::runtime_error("faulty"); }),
               std::runtime_error);

  const int turn = open("/sys/devices/system/cpu", O_RDONLY | O_CLOEXEC);
  EXPECT_EQ(flock(turn, LOCK_EX), 0);
  close(turn);
  EXPECT_EQ(of_process(getpid()), List{});
}

TEST(ClaimsTest, ARuntimeThatNeverEndsItsTurnStopsNoOther) {
  const Claims stopped([](const List&) {
    const Claims other(just({{.cpu = far_cpu}}));
    EXPECT_EQ(of_process(getpid()).size(), 1U);
    return List{};
  });
}

TEST(ClaimsTest, WithNoFdToSpareTheChoiceIsStillMade) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none{0, limit.rlim_max};
  std::optional<List> seen;
  const Claims::Choose choose = [&](const List& others) {
    seen = others;
    return List{{.cpu = far_cpu}};
  };
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  const Claims claims(choose);
  setrlimit(RLIMIT_NOFILE, &limit);

  EXPECT_EQ(seen, List{});
  EXPECT_EQ(of_process(getpid()), List{});
}

TEST(ClaimsTest, HundredsAreAllFound) {
  List many;
  for (unsigned cpu = 6000; cpu < 6200; ++cpu) many.push_back({.cpu = cpu, .process = getpid()});
  const Claims claims(just(many));
  EXPECT_EQ(of_process(getpid()), many);
}

}  // namespace
}  // namespace cqrt::affinity
