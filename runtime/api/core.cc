// The core's handles, as <cqrt/core.h> declares them.

#include <cqrt/core.h>

#include <cerrno>
#include <utility>

#include "runtime/base/access.h"
#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/core/core_state.h"
#include "runtime/core/job.h"

namespace cqrt {
namespace {

using detail::Access;
using detail::Job;

void require(bool condition, const detail::CoreState& core, const char* otherwise) {
  if (!condition) throw detail::make_error(EINVAL, core.label() + ": " + otherwise);
}

constexpr const char* empty_function = "the function is empty; pass one to call";

}  // namespace

Subscription& Subscription::operator=(Subscription&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  job_ = std::move(other.job_);
  return *this;
}

void Subscription::cancel() noexcept {
  if (const auto job = std::move(job_)) job->cancel();
}

unsigned Core::index() const noexcept { return state_->index(); }
std::optional<unsigned> Core::cpu() const noexcept {
  return host_driven() ? std::nullopt : std::optional(state_->plan().cpu);
}
std::optional<unsigned> Core::numa() const noexcept {
  return host_driven() ? std::nullopt : std::optional(state_->plan().numa);
}
const std::string& Core::group() const noexcept { return state_->plan().group; }
std::span<const unsigned> Core::workers() const noexcept { return state_->plan().workers; }
bool Core::host_driven() const noexcept { return state_->host_driven(); }
bool Core::ended() const noexcept { return state_->ended(); }

std::error_code Core::post(std::function<void()> function) const {
  const auto core = state_;  // The function may destroy this handle before the call returns.
  return core->post(std::move(function));
}

Subscription Core::after(std::chrono::nanoseconds delay, std::function<void()> function) const {
  require(function != nullptr, *state_, empty_function);
  return Access::make<Subscription>(Job::timer(state_, delay, {}, std::move(function)));
}

Subscription Core::every(std::chrono::nanoseconds period, std::function<void()> function) const {
  require(function != nullptr, *state_, empty_function);
  require(period.count() > 0, *state_,
          "a timer's period must be above zero; for work on every turn, use on_turn");
  return Access::make<Subscription>(Job::timer(state_, period, period, std::move(function)));
}

Subscription Core::watch(int fd, std::uint32_t events,
                         std::function<void(std::uint32_t)> function) const {
  require(function != nullptr, *state_, empty_function);
  return Access::make<Subscription>(Job::watch(state_, fd, events, std::move(function)));
}

int Core::fd() const {
  require(host_driven(), *state_,
          "it has a thread of its own, and no fd for the host; ask for host cores in the runtime's "
          "options");
  return state_->reactor().fd();
}

unsigned Core::poll(unsigned budget, std::chrono::nanoseconds timeout) const noexcept {
  return state_->poll(budget, timeout);
}

std::optional<unsigned> this_core() noexcept { return detail::this_thread_role().core; }

}  // namespace cqrt
