#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "benchmarks/measure/result.h"
#include "benchmarks/workload/cache_aligned.h"

namespace cqrt::bench {

/// Finds lost, repeated and failed completions from the sequence numbers in their `wr_id`.
///
/// A task for each completion gives up CQ order, and must not pay for that in the check. So the
/// numbers run in lanes: lane `n` carries n, n + lanes, n + 2 * lanes, ..., one at a time, and
/// lanes may overtake each other. Plain counting from zero fits too.
///
/// Thread: one at a time.
class SequenceCheck {
 public:
  /// `window` is the most requests that are ever in flight.
  explicit SequenceCheck(unsigned window);

  /// A power of two.
  [[nodiscard]] std::uint64_t lanes() const { return lane_mask_ + 1; }
  [[nodiscard]] std::uint64_t next_in(unsigned lane) const { return expected_[lane]; }

  /// False if this number has been seen before.
  bool accept(const ibv_wc& completion) { return accept(completion.wr_id, completion); }
  /// For a request whose `wr_id` is not its number.
  bool accept(std::uint64_t number, const ibv_wc& completion) {
    return accept(number, completion.status);
  }
  bool accept(std::uint64_t number, ibv_wc_status status) {
    std::uint64_t& expected = expected_[number & lane_mask_];
    if (number != expected || status != IBV_WC_SUCCESS) [[unlikely]] {
      return accept_faulty(number, status);
    }
    expected += lanes();
    return true;
  }

  [[nodiscard]] bool saw_failure() const { return failed_ > 0; }
  /// Once all of the `posted` requests have had the time to complete.
  [[nodiscard]] Faults faults(std::uint64_t posted) const;

 private:
  bool accept_faulty(std::uint64_t number, ibv_wc_status status);

  AlignedVector<std::uint64_t> expected_;
  std::uint64_t lane_mask_;
  std::uint64_t failed_ = 0;
  std::uint64_t skipped_ = 0;
  std::uint64_t duplicated_ = 0;
  ibv_wc_status first_status_ = IBV_WC_SUCCESS;
};

}  // namespace cqrt::bench
