#pragma once

#include <cqrt/connections.h>
#include <cqrt/cqrt_c.h>

namespace cqrt::detail::c {

/// What an `on_message` in C is given. It drops the message unless the callback has kept it, even
/// if a callback that is written in C++ throws.
class HandedMessage {
 public:
  explicit HandedMessage(Message&& message) noexcept;
  HandedMessage(const HandedMessage&) = delete;
  HandedMessage& operator=(const HandedMessage&) = delete;
  ~HandedMessage() { cqrt_message_drop(&message_); }

  [[nodiscard]] cqrt_message* get() { return &message_; }

 private:
  cqrt_message message_;
};

}  // namespace cqrt::detail::c
