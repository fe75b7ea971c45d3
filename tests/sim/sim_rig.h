#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/device/rig.h"

namespace cqrt::testing {

/// The attributes of a connection that tests vary.
struct Terms {
  std::uint16_t lid = 1;
  std::uint32_t send_psn = 0;
  std::uint8_t timeout = 24;  ///< Over a minute.
  std::uint8_t rnr_retry = 7;
  unsigned access = full_access;
};

/// Takes a new QP to RTS.
void bring_up(ibv_qp* qp, std::uint32_t peer, const Terms& terms = {});

/// A rig on sim0, with enough memory for messages that fill the wire several times.
class SimRig : public Rig {
 public:
  static constexpr std::uint32_t large = 1'000'003;

  void open_sim();
  /// Fills a part of the memory with bytes that depend on `seed` and on their place, and returns
  /// them.
  std::string fill(std::size_t offset, std::size_t length, unsigned seed = 1);

  // A test may have a second rig, as its other end.
  using Rig::context, Rig::local, Rig::remote, Rig::make_end, Rig::memory, Rig::TearDown;

 protected:
  void SetUp() override { open_sim(); }
};

struct OtherRig : SimRig {
  OtherRig() { open_sim(); }
  OtherRig(const OtherRig&) = delete;
  OtherRig& operator=(const OtherRig&) = delete;
  ~OtherRig() override { SimRig::TearDown(); }
  void TestBody() override {}
};

std::vector<ibv_wc_status> statuses_of(const Entries& entries);
using Statuses = std::vector<ibv_wc_status>;

}  // namespace cqrt::testing
