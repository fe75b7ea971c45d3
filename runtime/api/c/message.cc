// The cqrt_message_ calls.

#include "runtime/api/c/message.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <utility>

using namespace cqrt;

namespace {

// C moves a Message by copying its bytes, which is sound while nothing points to it.
struct alignas(Message) MessageBytes : std::array<std::byte, sizeof(Message)> {};
static_assert(sizeof(MessageBytes) <= sizeof(cqrt_message::internal));

bool owns_buffer(const cqrt_message& message) {
  return !std::ranges::all_of(message.internal, std::logical_not());
}

}  // namespace

detail::c::HandedMessage::HandedMessage(Message&& message) noexcept
    : message_{.data = message.bytes().data(),
               .length = message.bytes().size(),
               .buffer = message.buffer(),
               .completion = message.completion(),
               .internal = {}} {
  MessageBytes bytes{};
  new (&bytes) Message(std::move(message));
  std::memcpy(&message_.internal, &bytes, sizeof(bytes));
}

cqrt_message cqrt_message_keep(cqrt_message* message) {
  if (message == nullptr || !owns_buffer(*message)) return {};
  const cqrt_message kept = *message;
  std::ranges::fill(message->internal, 0);  // The other fields stay, for the rest of the callback.
  return kept;
}

void cqrt_message_drop(cqrt_message* message) {
  if (message == nullptr || !owns_buffer(*message)) return;
  MessageBytes bytes{};
  std::memcpy(&bytes, &message->internal, sizeof(bytes));
  *message = {};  // First, since the host may have put it in the very buffer that it owns.
  std::destroy_at(std::launder(reinterpret_cast<Message*>(&bytes)));
}
