#include "runtime/core/job.h"

#include <cerrno>
#include <string>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/core/core_state.h"

namespace cqrt::detail {

std::shared_ptr<Job> Job::timer(std::shared_ptr<CoreState> core, Duration delay, Duration period,
                                std::function<void()> callback) {
  auto job = std::make_shared<Job>(std::move(core),
                                   [callback = std::move(callback)](std::uint32_t) { callback(); });
  job->mail_to_core("setting a timer", [job, deadline = deadline_after(Clock::now(), delay),
                                        period] { job->set_timer(deadline, period); });
  return job;
}

std::shared_ptr<Job> Job::watch(std::shared_ptr<CoreState> core, int fd, std::uint32_t events,
                                Callback callback) {
  auto job = std::make_shared<Job>(std::move(core), std::move(callback));
  job->mail_to_core("watching an fd", [job] {
    job->counted_as_watch_ = true;
    job->core_->loop().add_watch();
  });
  // Pairs with the exchange in on_ready. The kernel orders the two anyway, unseen by sanitizers.
  job->state_.fetch_or(0);
  if (const int error = job->core_->reactor().watch(fd, events, job.get()); error != 0) {
    job->cancel();
    throw call_failed(job->core_->label() + ", fd " + std::to_string(fd), "epoll_ctl", error,
                      "the fd must be open, of a kind that can be polled (not a regular file), and "
                      "not watched on this core already");
  }
  job->fd_ = fd;
  return job;
}

void Job::mail_to_core(const char* call, std::function<void()> begin) {
  core_->services().fork.refuse_in_child(call);
  const bool accepted = core_->mailbox().post(
      [self = shared_from_this(), begin = std::move(begin)] {
        self->core_->jobs().insert(self);
        begin();
      },
      &core_->job_lane());
  if (accepted) return;
  throw make_error(ECANCELED,
                   core_->label() + ": " + call +
                       " failed: the Runtime has ended; keep it for as long as its cores "
                       "have work");
}

void Job::set_timer(Time deadline, Duration period) {
  timer_ = core_->reactor().timers().at(deadline, [this, deadline, period] {
    on_ready(0);
    if (period == Duration::zero()) return end();
    const Duration late = Clock::now() - deadline;
    set_timer(deadline_after(deadline + late - late % period, period), period);
  });
}

void Job::on_ready(std::uint32_t events) noexcept {
  std::uint32_t idle = 0;
  if (!state_.compare_exchange_strong(idle, running)) return;
  core_->call_host("a timer or watch", [&] { callback_(events); });
  if ((state_.fetch_and(~running) & cancelled) != 0) futex_wake(state_);
}

void Job::cancel() noexcept {
  if (core_->services().fork.in_child()) return;  // The epoll instance is the parent's too.
  state_.fetch_or(cancelled);
  unwatch();
  core_->mailbox().post([self = shared_from_this()] { self->end(); }, &core_->job_lane());
  if (this_thread_role().role != Role::host) return;
  while (state_.load() != cancelled) futex_wait(state_, cancelled | running);
}

void Job::unwatch() {
  if (const int fd = fd_.exchange(-1); fd >= 0) core_->reactor().unwatch(fd);
}

void Job::end() {
  unwatch();
  const std::shared_ptr<Job> self = shared_from_this();
  core_->reactor().timers().cancel(timer_);
  if (std::exchange(counted_as_watch_, false)) core_->loop().remove_watch();
  core_->jobs().erase(self);
  std::exchange(callback_, nullptr);  // Its captures may own the Subscription.
}

}  // namespace cqrt::detail
