#pragma once

#include <atomic>
#include <cerrno>

#include "tests/support/rig.h"

namespace cqrt::test {

/// Makes every poll of a rig's one queue fail, by planning the next failure in each turn.
/// Lifetime: declare it before the rig.
class FailingPolls {
 public:
  /// For RigOptions::runtime.
  RuntimeOptions hooks() {
    return {.on_turn = [this](const Core&) {
      if (const testing::SoftDevice* const soft = device_) soft->fail_call(1, EIO, "ibv_poll_cq");
      return false;
    }};
  }

  [[nodiscard]] bool start(const Rig& rig) {
    device_ = &*rig.soft;
    // The second timer runs in a later turn than the first, and so after a call of the hook.
    Journal<bool> turned;
    for (std::size_t turns = 1; turns <= 2; ++turns) {
      rig.runtime->cores()[0].after({}, [&] { turned.add(true); }).detach();
      if (!turned.reaches(turns)) return false;
    }
    return true;
  }
  void stop() { device_ = nullptr; }

 private:
  std::atomic<const testing::SoftDevice*> device_ = nullptr;
};

}  // namespace cqrt::test
