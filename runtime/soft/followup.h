#pragma once

#include <cstdint>
#include <vector>

namespace cqrt::soft {

class Channel;
struct Device;

/// What a call leaves until it holds no lock: moving other QPs on, which would break the lock
/// order, and waking a sleeper, who could preempt the caller and then want its locks.
///
/// Lifetime: declare it before taking a lock. The destructor does the work.
class Followup {
 public:
  explicit Followup(Device& device) : device_(device) {}
  Followup(const Followup&) = delete;
  Followup& operator=(const Followup&) = delete;
  ~Followup() {
    if (channel_ != nullptr || !qp_numbers_.empty()) finish();
  }

  /// For an event that was just queued on `channel`.
  void wake(Channel& channel);
  /// By number, because the QP may be destroyed meanwhile.
  void advance(std::uint32_t qp_number);

 private:
  void finish();

  Device& device_;
  Channel* channel_ = nullptr;
  std::vector<std::uint32_t> qp_numbers_;
};

}  // namespace cqrt::soft
