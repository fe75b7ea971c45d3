#include "runtime/base/mailbox.h"

#include <sys/eventfd.h>

#include <memory>
#include <utility>

namespace cqrt::detail {
namespace {

constexpr unsigned mails_per_turn = 64;

class FunctionMail final : public Mail {
 public:
  explicit FunctionMail(std::function<void()> function) : function_(std::move(function)) {}

  void deliver() noexcept override {
    const std::unique_ptr<FunctionMail> self(this);
    function_();
  }

 private:
  std::function<void()> function_;
};

}  // namespace

Mailbox::Mailbox() : signal_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd") {}

bool Mailbox::send(Mail& mail) {
  if (!inbox_.push_unless_marked(mail)) return false;
  // seq_cst, against prepare_to_sleep: either the loop sees the mail or this sees the flag.
  if (sleeping_.load() && sleeping_.exchange(false)) eventfd_write(signal_.get(), 1);
  return true;
}

bool Mailbox::post(std::function<void()> function, Lane* lane) {
  auto* const mail = new FunctionMail(std::move(function));
  mail->lane = lane;
  if (send(*mail)) return true;
  delete mail;
  return false;
}

void Mailbox::line_up(Fifo<Mail> arrivals) {
  while (Mail* const mail = arrivals.pop()) {
    Lane* const lane = mail->lane;
    if (lane != nullptr && lane->in_line == mails_per_turn) {
      lane->held_back.push(*mail);
      continue;
    }
    if (lane != nullptr) ++lane->in_line;
    backlog_.push(*mail);
  }
}

void Mailbox::deliver_first() {
  Mail& mail = *backlog_.pop();
  if (Lane* const lane = mail.lane) {
    if (Mail* const follower = lane->held_back.pop()) {
      backlog_.push(*follower);
    } else {
      --lane->in_line;
    }
  }
  mail.deliver();
}

void Mailbox::deliver_some(const ForkGuard& fork) {
  Fifo<Mail> arrivals;
  inbox_.take_all(arrivals);
  line_up(arrivals);
  for (unsigned count = 0; count < mails_per_turn && !backlog_.empty() && !fork.in_child();
       ++count) {
    deliver_first();
  }
}

void Mailbox::close() {
  Fifo<Mail> arrivals;
  inbox_.take_all_and_mark(arrivals);
  line_up(arrivals);
  while (!backlog_.empty()) deliver_first();
}

bool Mailbox::prepare_to_sleep() {
  sleeping_.store(true);  // seq_cst, against send.
  if (!has_mail()) return true;
  woke_up();
  return false;
}

}  // namespace cqrt::detail
