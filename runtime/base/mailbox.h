#pragma once

#include <atomic>
#include <functional>

#include "runtime/base/fork_guard.h"
#include "runtime/base/lists.h"
#include "runtime/base/owned_fd.h"

namespace cqrt::detail {

class Mail;

/// The mails of one source that can flood a mailbox, such as a queue's posts. Only a turn's
/// worth of them stands in line at a time, so other mails pass the rest.
///
/// Thread: the loop's. Lifetime: it must outlive its mails.
struct Lane {
  Fifo<Mail> held_back;
  unsigned in_line = 0;
};

class Mail {
 public:
  Mail() = default;
  Mail(const Mail&) = delete;
  Mail& operator=(const Mail&) = delete;

  /// The mailbox does not touch the mail again, so it may delete or resend itself.
  virtual void deliver() noexcept = 0;

  Mail* next = nullptr;
  Lane* lane = nullptr;

 protected:
  ~Mail() = default;
};

/// How other threads ask a loop for something. Sending takes no lock, and makes a system call only
/// if the loop is asleep. A mail that is accepted is delivered once, in the order sent, except
/// that it may pass the flood of a Lane other than its own.
///
/// Thread: `send` and `post` from any; the rest from the loop.
class Mailbox {
 public:
  Mailbox();

  /// False once the mailbox is closed.
  bool send(Mail& mail);
  /// The same for a function, which must not throw.
  bool post(std::function<void()> function, Lane* lane = nullptr);

  [[nodiscard]] bool has_mail() const { return !backlog_.empty() || !inbox_.empty(); }
  /// Enough while none is left from an earlier look.
  [[nodiscard]] bool has_new_mail() const { return !inbox_.untouched(); }
  /// Delivers a bounded number of mails, so that a flood leaves the loop its other work.
  void deliver_some(const ForkGuard& fork);
  /// Refuses further mails, and delivers all that were accepted.
  void close();

  /// Has the next mail signal `fd()`. False if there is mail already.
  bool prepare_to_sleep();
  // Relaxed: a sender that sees this late only signals for nothing.
  void woke_up() { sleeping_.store(false, std::memory_order_relaxed); }
  /// Never read: watch it edge-triggered.
  [[nodiscard]] int fd() const { return signal_.get(); }

 private:
  void line_up(Fifo<Mail> arrivals);
  void deliver_first();

  Fifo<Mail> backlog_;
  OwnedFd signal_;
  alignas(cache_line) Inbox<Mail> inbox_;
  std::atomic<bool> sleeping_ = false;
};

}  // namespace cqrt::detail
