#include "benchmarks/workload/sequence_check.h"

#include <bit>
#include <numeric>
#include <string>

namespace cqrt::bench {

SequenceCheck::SequenceCheck(unsigned window)
    : expected_(std::bit_ceil(window)), lane_mask_(expected_.size() - 1) {
  std::iota(expected_.begin(), expected_.end(), 0);
}

bool SequenceCheck::accept_faulty(std::uint64_t number, ibv_wc_status status) {
  if (status != IBV_WC_SUCCESS && failed_++ == 0) first_status_ = status;
  std::uint64_t& expected = expected_[number & lane_mask_];
  if (number < expected) {
    ++duplicated_;
    return false;
  }
  skipped_ += (number - expected) / lanes();
  expected = number + lanes();
  return true;
}

Faults SequenceCheck::faults(std::uint64_t posted) const {
  std::uint64_t passed = 0;
  for (const std::uint64_t expected : expected_) passed += expected / lanes();
  Faults faults{.lost = skipped_, .duplicated = duplicated_, .failed = failed_};
  if (passed < posted) faults.lost += posted - passed;
  if (passed > posted) faults.duplicated += passed - posted;  // Numbers that were never posted.
  if (failed_ > 0) {
    faults.first_failure = std::string("a completion failed: ") + ibv_wc_status_str(first_status_);
  }
  return faults;
}

}  // namespace cqrt::bench
