#pragma once

#include "runtime/base/services.h"

namespace cqrt::test {

/// Services for a part that is tested without a runtime. No housekeeper serves them, so they close
/// its mailbox themselves, which frees the messages that the part has sent.
struct BareServices : detail::Services {
  BareServices() : Services(LogLevel::off, {}, [] {}) {}
  BareServices(const BareServices&) = delete;
  BareServices& operator=(const BareServices&) = delete;
  ~BareServices() override { housekeeping.mailbox().close(); }
};

}  // namespace cqrt::test
