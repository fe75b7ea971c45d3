// What the examples do without rdma_cm. The scripts in tests/guest/ have the rest.

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <limits>
#include <string>

#include "examples/blockd/arguments.h"
#include "examples/blockd/cm.h"
#include "examples/blockd/disk.h"

namespace blockd {
namespace {

struct Outcome {
  int status = 0;
  std::string output;
};

Outcome run(const std::string& command) {
  // NOLINTNEXTLINE(cert-env33-c): the commands are this file's own.
  FILE* const pipe = popen(("$CQRT_TEST_EMULATOR examples/" + command + " 2>&1").c_str(), "r");
  Outcome outcome;
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) outcome.output += static_cast<char>(next);
  const int status = pclose(pipe);
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  return outcome;
}

void expect(const std::string& command, int status, const std::string& text) {
  const Outcome outcome = run(command);
  EXPECT_EQ(outcome.status, status) << command << ": " << outcome.output;
  EXPECT_NE(outcome.output.find(text), std::string::npos) << command << ": " << outcome.output;
}

TEST(ExamplesTest, TheSmallestProgramPrintsItsThreeCompletions) {
  expect("minimal", 0, "request 1: success\nrequest 2: success\nrequest 3: success\n");
}

TEST(ExamplesTest, ThePingPongCountsEveryHop) {
  expect("ping_pong", 0, "the counter is 200\n");
  expect("ping_pong no-such-device", 1, "no-such-device");
}

TEST(ExamplesTest, EveryStepOfTheMigrationDoesTheSameWork) {
  expect("migration", 0,
         "with wait: 100 writes\nwith a handler: 100 writes\nin the host's loop: 100 writes\n");
}

TEST(ExamplesTest, BlockdAndItsClientExplainBadUsageBeforeTouchingTheNetwork) {
  expect("blockd/blockd --help", 0, "no authentication");
  expect("blockd/blockd disk", 2, "HOST:PORT");
  expect("blockd/blockd disk :7000", 2, "HOST:PORT");
  expect("blockd/blockd disk 127.0.0.1:70000", 2, "0 to 65535");
  expect("blockd/blockd no-such-file 127.0.0.1:0", 1, "cannot open no-such-file");
  expect("blockd/blockd /dev/null 127.0.0.1:0", 1, "truncate");
  expect("blockd/blockctl --help", 0, "put FILE");
  expect("blockd/blockctl --colour", 2, "--help");
  expect("blockd/blockctl 127.0.0.1:0 erase", 2, "size, put FILE");
  expect("blockd/blockctl 127.0.0.1:0 put file --length 1", 2, "--length does not apply");
  expect("blockd/blockctl 127.0.0.1:0 load --depth 17", 2, "1 to 16");
}

TEST(ExamplesTest, TheRpcServerAndClientExplainBadUsageBeforeTouchingTheNetwork) {
  expect("rpc/rpc_server", 1, "ADDRESS PORT");
  expect("rpc/rpc_server nowhere 7000", 1, "not an IPv4 address");
  expect("rpc/rpc_client 127.0.0.1 70000", 1, "0 to 65535");
}

TEST(ArgumentsTest, NumbersTakeUnitsAndNeverWrap) {
  constexpr auto most = std::numeric_limits<std::uint64_t>::max();
  EXPECT_EQ(parse_number("n", "64K", 0, 65536), 65536);
  EXPECT_EQ(parse_number("n", "3T", 0, most), 3ULL << 40U);
  for (const char* bad : {"", "K", "-1", "1k", "1.5", " 1", "16777216T", "18446744073709551616"}) {
    EXPECT_THROW(parse_number("n", bad, 0, most), std::invalid_argument) << bad;
  }
}

TEST(ArgumentsTest, AddressesComeBackAsTheyWereWritten) {
  for (const char* text : {"127.0.0.1:7000", "[::1]:1"}) {
    const sockaddr_storage address = parse_address(text);
    EXPECT_EQ(format_address(reinterpret_cast<const sockaddr*>(&address)), text);
  }
}

class DiskTest : public testing::Test {
 protected:
  static constexpr std::uint64_t size = 100'000;

  void SetUp() override { ASSERT_EQ(ftruncate(file.fd(), size), 0); }
  void TearDown() override { unlink(path.c_str()); }

  const std::string path = testing::TempDir() + "disk" + std::to_string(getpid());
  const File file{path, O_RDWR | O_CREAT};
  std::array<std::byte, max_length> buffer{};
};

TEST_F(DiskTest, PassesExactlyTheRequestsThatLieInside) {
  const Disk disk(path);
  for (const Command command : {Command::read, Command::write}) {
    const auto check = [&](std::uint64_t offset, std::uint32_t length) {
      return disk.check({.command = command, .length = length, .offset = offset});
    };
    EXPECT_EQ(check(size - max_length, max_length), Status::ok);
    EXPECT_EQ(check(size - max_length + 1, max_length), Status::out_of_range);
    EXPECT_EQ(check(size, 1), Status::out_of_range);
    EXPECT_EQ(check(std::numeric_limits<std::uint64_t>::max(), 2), Status::out_of_range);
    EXPECT_EQ(check(0, 0), Status::malformed);
    EXPECT_EQ(check(0, max_length + 1), Status::malformed);
  }
  EXPECT_EQ(disk.check({.command = Command::flush}), Status::ok);
  EXPECT_EQ(disk.check({.command = Command::flush, .length = 1}), Status::malformed);
}

TEST_F(DiskTest, AReadOfAFileThatHasShrunkFailsRatherThanReturnOldBytes) {
  Disk disk(path);
  const Request request{.command = Command::read, .length = 100, .offset = 1000};
  EXPECT_EQ(disk.carry_out(request, buffer), Status::ok);
  ASSERT_EQ(ftruncate(file.fd(), 1050), 0);
  EXPECT_EQ(disk.carry_out(request, buffer), Status::io_error);
}

TEST_F(DiskTest, IsServedByOneDaemonAtATime) {
  const Disk disk(path);
  EXPECT_THROW(Disk{path}, std::runtime_error);
}

}  // namespace
}  // namespace blockd
