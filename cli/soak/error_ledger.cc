#include "cli/soak/error_ledger.h"

#include <cerrno>

namespace cqrt::soak {

bool ErrorLedger::hear(int code) {
  switch (code) {
    case EINTR:
      return unreported_throws-- != 0;
    case EOVERFLOW:
      return may_overrun && ++overruns_heard_ == 1;
    case ENODEV:
      return stage_.killed && ++deaths_heard_ == 1;
    case ECONNABORTED:
      return ++qp_failures_heard_ <= failed_qps;
    default:
      // A dead device fails polls too, which is news only until the death is known.
      return deaths_heard_ == 0 &&
             ++failed_calls_heard_ <= stage_.failing_calls + (stage_.killed ? 1 : 0);
  }
}

const char* ErrorLedger::owed() const {
  if (overran && overruns_heard_ == 0) return "EOVERFLOW";
  return stage_.killed && deaths_heard_ == 0 ? "ENODEV" : nullptr;
}

}  // namespace cqrt::soak
