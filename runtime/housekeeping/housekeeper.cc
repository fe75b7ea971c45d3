#include "runtime/housekeeping/housekeeper.h"

#include <utility>

#include "runtime/base/thread.h"

namespace cqrt::detail {

Housekeeper::Housekeeper(const Config& config, Log::Callback on_log)
    : reactor_(std::make_shared<Reactor>()),
      services_(std::make_shared<Services>(
          config.log_level, std::move(on_log),
          // No message is delivered after `stop`, so `this` is not used after it.
          [this, reactor = reactor_] { reactor->mailbox().post([this] { watchdog_.start(); }); })),
      disposal_(*services_, reactor_, registry_),
      retirements_(*reactor_),
      watchdog_(*services_, reactor_->timers(), registry_, config.stall_limit) {}

void Housekeeper::start(const std::function<void()>& on_thread_start) {
  disposal_.start(on_thread_start);
  thread_ = start_thread("cqrt-housekeep", {.role = Role::housekeeper, .runtime = services_.get()},
                         on_thread_start, [this] { run(); });
}

void Housekeeper::run() {
  Reactor& reactor = *reactor_;
  while (!stopping_ && !services_->fork.in_child()) {
    reactor.fetch(/*block=*/reactor.prepare_to_sleep());
    reactor.mailbox().woke_up();
    reactor.dispatch();
    reactor.mailbox().deliver_some();
    reactor.timers().run_due(Clock::now());
  }
}

void Housekeeper::stop() {
  if (thread_.joinable()) {
    reactor_->mailbox().post([this] { stopping_ = true; });
    thread_.join();
  }
  reactor_->mailbox().close();
  disposal_.stop();
  reactor_->timers().clear();
}

}  // namespace cqrt::detail
