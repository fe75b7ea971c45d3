#include "runtime/connection/shortage_watch.h"

#include <algorithm>

namespace cqrt::detail {
namespace {

constexpr Duration shortest_shortage = std::chrono::milliseconds(100);
constexpr Duration slowest_look = std::chrono::seconds(1);
constexpr Duration between_like_lines = std::chrono::seconds(10);

}  // namespace

void ShortageWatch::start(Subject& subject) {
  const std::lock_guard lock(mutex_);
  subject_ = &subject;
  subject.ask_for_event();
}

void ShortageWatch::stop() {
  const std::lock_guard lock(mutex_);
  subject_ = nullptr;
}

void ShortageWatch::note_shortage() {
  if (short_.load() || short_.exchange(true)) return;
  shortages_.fetch_add(1);
  services_.housekeeping.mailbox().post([self = shared_from_this()] { self->look({}); });
}

void ShortageWatch::on_srq_event(ibv_event_type type) {
  if (type == IBV_EVENT_SRQ_LIMIT_REACHED) return note_shortage();
  services_.log.write(LogLevel::error,
                      label_ + ": the SRQ has failed (see the kernel log), and each of its QPs " +
                          "fails with its next message; make another for new endpoints");
}

void ShortageWatch::look(Duration waited) {
  const std::lock_guard lock(mutex_);
  if (subject_ == nullptr) return;
  const bool is_first = waited == Duration::zero();
  const Finding found = subject_->examine();
  if (!is_first && found.over) {
    short_.store(false);
    subject_->ask_for_event();
    subject_->examine();  // Its refill notes a shortage that began while the flag was still set.
    return;
  }

  if (const Time now = Clock::now(); now >= next_line_ || found.culprit != logged_culprit_) {
    next_line_ = now + between_like_lines;
    logged_culprit_ = found.culprit;
    services_.log.write(LogLevel::warning,
                        label_ + ": the SRQ has run low (shortage " + std::to_string(shortages()) +
                            "), which makes every sender wait once it is empty: " + found.cause);
  }
  const Duration delay = std::clamp(2 * waited, shortest_shortage, slowest_look);
  services_.housekeeping.timers().after(delay,
                                        [self = shared_from_this(), delay] { self->look(delay); });
}

}  // namespace cqrt::detail
