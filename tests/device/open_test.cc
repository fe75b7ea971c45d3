// Which device and port a name gives. In the guest, rxe0 is on net0, rxe1 on net1 and siw0 on net2.

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "runtime/device/open.h"
#include "tests/affinity/expect_text.h"
#include "tests/support/waiting.h"

namespace cqrt {
namespace {

using test::eventually;
using test::mentions;
using test::refusal_of;

struct Opened {
  std::string where;  // "NAME:PORT".
  std::string log;
};

Opened open(const std::string& name, const Config& config = {.log_level = LogLevel::warning}) {
  Opened opened;
  {
    Runtime runtime(config,
                    {.on_log = [&](LogLevel, std::string_view line) { opened.log += line; }});
    const Device device = runtime.open(name);
    opened.where = device.name() + ':' + std::to_string(device.port());
  }  // The log has been written out.
  return opened;
}

TEST(OpenTest, TheSoftwareDeviceHasOnePort) {
  EXPECT_EQ(open("soft").where, "soft:1");
  EXPECT_EQ(open("", {.device = "soft:1"}).where, "soft:1");
  EXPECT_TRUE(mentions(refusal_of([] { open("soft:2"); }), {"no port 2", "use port 1"}));
  EXPECT_TRUE(mentions(refusal_of([] { open("soft:0"); }), {"no port 0"}));
  EXPECT_EQ(Device().port(), 0U);
}

TEST(OpenTest, AnInterfaceWithNoDeviceIsRefused) {
  EXPECT_TRUE(mentions(refusal_of([] { open("none0"); }), {"'none0'", "network interface"}));
}

TEST(OpenTest, ConnectUsesThePortThatItIsGiven) {
  const auto context = testing::open_device("soft");
  ibv_qp qp{};
  qp.context = context.get();

  EXPECT_TRUE(mentions(refusal_of([&] { testing::connect(&qp, &qp, {}, 2); }), {"no port 2"}));
}

/// Changes the guest's links, and puts them back.
class LinkTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (secure_getenv("CQRT_TEST_GUEST") == nullptr) GTEST_SKIP() << "it changes the guest's links";
  }

  void TearDown() override {
    for (; !undo_.empty(); undo_.pop_back()) EXPECT_TRUE(run(undo_.back()));
    for (const std::string& device : lowered_) EXPECT_TRUE(becomes(device, /*active=*/true));
  }

  static bool run(const std::string& command) {
    // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe): the commands are the test's own.
    return std::system(command.c_str()) == 0;
  }

  static bool becomes(const std::string& device, bool active) {
    return eventually([&] { return detail::open_device(device).warning.empty() == active; });
  }

  void change(const std::string& command, const std::string& undo) {
    ASSERT_TRUE(run(command)) << command;
    undo_.push_back(undo);
  }

  void take_down(const std::string& device, const std::string& link) {
    change("ip link set " + link + " down", "ip link set " + link + " up");
    lowered_.push_back(device);
    ASSERT_TRUE(becomes(device, /*active=*/false));
  }

  static bool has_siw() { return secure_getenv("CQRT_TEST_SIW_ADDRESS") != nullptr; }

 private:
  std::vector<std::string> undo_;
  std::vector<std::string> lowered_;
};

TEST_F(LinkTest, APortOrAnInterfaceNamesItsDeviceInACallAndInAConfig) {
  for (const char* name : {"rxe1", "rxe1:1", "net1"}) {
    const Opened opened = open(name);
    EXPECT_EQ(opened.where + opened.log, "rxe1:1");
    EXPECT_EQ(open("", {.device = name}).where, "rxe1:1");
  }
  if (has_siw()) {
    EXPECT_EQ(open("net2").where, "siw0:1");
  }
  EXPECT_TRUE(mentions(refusal_of([] { open("rxe1:2"); }), {"'rxe1' has no port 2"}));
  EXPECT_TRUE(mentions(refusal_of([] { open("lo"); }), {"'lo'", "'rxe0', 'rxe1'"}));
}

TEST_F(LinkTest, AnAttachedContextHasItsFirstActivePort) {
  const auto context = testing::open_device("net1");

  EXPECT_EQ(Runtime().attach(context.get()).port(), 1U);
}

TEST_F(LinkTest, WithNoNameADeviceWhosePortIsDownIsPassedOver) {
  ASSERT_EQ(open("").where, "rxe0:1");
  take_down("rxe0", "net0");

  const Opened opened = open("");
  EXPECT_EQ(opened.where + opened.log, "rxe1:1");
}

TEST_F(LinkTest, ANamedDeviceWhosePortIsDownOpensWithAWarning) {
  take_down("rxe0", "net0");

  EXPECT_TRUE(mentions(open("rxe0").log, {"'rxe0' has no active port"}));
  EXPECT_TRUE(mentions(open("net0").log, {"port 1 of device 'rxe0' is not active"}));
}

TEST_F(LinkTest, WithNoActivePortTheFirstDeviceOpensWithAWarning) {
  take_down("rxe0", "net0");
  take_down("rxe1", "net1");
  if (has_siw()) take_down("siw0", "net2");

  const Opened opened = open("");
  EXPECT_EQ(opened.where, "rxe0:1");
  EXPECT_TRUE(mentions(opened.log, {"no RDMA device", "active port", "cqrt doctor"}));
}

TEST_F(LinkTest, ADeviceThatNobodyNamedGetsAWarningIfNoCoreIsNearIt) {
  // A dummy link is on no node, so this puts net0 on node 1.
  change("mount -t tmpfs links /sys/class/net", "umount /sys/class/net");
  ASSERT_TRUE(
      run("mkdir -p /sys/class/net/net0/device && echo 1 >/sys/class/net/net0/device/numa_node"));
  const auto log_with_core_on = [](unsigned numa) {
    return open("", {.log_level = LogLevel::warning, .cores = {{.numa = numa}}}).log;
  };

  EXPECT_TRUE(mentions(log_with_core_on(0), {"'rxe0'", "NUMA node 1", "config's 'device'"}));
  EXPECT_EQ(log_with_core_on(1), "");
}

TEST_F(LinkTest, AVlanOnABondNamesTheDeviceOfTheActiveSlave) {
  if (access("/sys/module/bonding", F_OK) != 0 || access("/sys/module/8021q", F_OK) != 0) {
    GTEST_SKIP() << "it needs the modules bonding and 8021q";
  }
  change("ip link add bond7 type bond mode active-backup", "ip link delete bond7");
  for (const std::string slave : {"7", "8"}) {
    change("ip link add net" + slave + " type dummy", "ip link delete net" + slave);
    ASSERT_TRUE(run("ip link set net" + slave + " master bond7"));
    change(("rdma link add rxe" + slave).append(" type rxe netdev net" + slave),
           "rdma link delete rxe" + slave);
  }
  ASSERT_TRUE(run("ip link set bond7 up && ip link add storage link bond7 type vlan id 5"));

  for (const std::string slave : {"8", "7"}) {
    ASSERT_TRUE(run("ip link set bond7 type bond active_slave net" + slave));
    EXPECT_EQ(open("storage").where, "rxe" + slave + ":1");
  }
}

}  // namespace
}  // namespace cqrt
