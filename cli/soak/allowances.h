#pragma once

#include <string_view>

namespace cqrt::soak {

/// What may be asked of cqrt on a provider. The soak has a table of its own, so that a wrong row in
/// the runtime's table, or in the software device's, fails a run.
struct Allowances {
  bool drains = true;         ///< `retire` can confirm the drain of a QP with no SRQ.
  bool drains_on_srq = true;  ///< Where either is false, it must say EOPNOTSUPP and not wait.
  /// Otherwise only a QP that failed by itself can drain on an SRQ. For another, `retire` gives
  /// EOPNOTSUPP or times out.
  bool always_ends_srq_drains = true;
  bool resizes = true;
  bool unsignalled_sends = true;
  bool keeps_entries = true;    ///< A CQ still gives the entries of a QP that has been destroyed.
  bool repeats_destroy = true;  ///< Otherwise a CQ leaks if its destroy is refused.
  /// Otherwise a bad local key can silence its QP, which only a deadline or a close then ends.
  bool reports_bad_local_keys = true;

  /// `provider` is the name of a row of the runtime's table, or of a software device's profile.
  static Allowances of(std::string_view provider);
};

}  // namespace cqrt::soak
