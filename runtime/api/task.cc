// The one part of <cqrt/task.h> that is not in the header.

#include <cqrt/task.h>

#include <cstdio>
#include <string>

#include "runtime/base/log.h"
#include "runtime/delivery/callback_scope.h"
#include "runtime/delivery/consumer.h"

namespace cqrt::detail {

void report_spawned_exception() noexcept {
  if (const CallbackScope* const scope = CallbackScope::current()) {
    const Consumer& consumer = scope->consumer();
    return consumer.owner().on_exception("a spawned task", consumer.parallel());
  }
  const std::string line = "cqrt: a spawned task threw: " + describe_current_exception() + "\n";
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace cqrt::detail
