#include "runtime/base/housekeeper.h"

#include "runtime/base/thread.h"

namespace cqrt::detail {

void Housekeeper::start(const std::function<void()>& on_thread_start) {
  thread_ = start_thread("cqrt-housekeep", {.role = Role::housekeeper, .runtime = &services_},
                         on_thread_start, [this] { run(); });
}

void Housekeeper::run() {
  Reactor& reactor = services_.housekeeping;
  while (!stopping_ && !services_.fork.in_child()) {
    reactor.fetch(/*block=*/reactor.prepare_to_sleep());
    reactor.mailbox().woke_up();
    reactor.dispatch();
    reactor.mailbox().deliver_some(services_.fork);
    reactor.timers().run_due(Clock::now(), services_.fork);
  }
}

void Housekeeper::stop() {
  if (thread_.joinable()) {
    services_.housekeeping.mailbox().post([this] { stopping_ = true; });
    thread_.join();
  }
  services_.housekeeping.mailbox().close();
}

}  // namespace cqrt::detail
