#include "benchmarks/workload/greetings.h"

#include <cstring>
#include <system_error>

namespace cqrt::bench {

void Greetings::send(const cqrt::Endpoint& from) {
  Send& send = sends_[posted() / 2 % sends_.size()];
  send.flow = this;
  send.arrival = posted() + 1;
  ibv_sge buffer{
      .addr = reinterpret_cast<std::uintptr_t>(&send.arrival), .length = inline_bytes, .lkey = 0};
  ibv_send_wr request{};
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_INLINE;
  count_posted(2);
  if (const std::error_code error = from.post(send, request)) {
    throw std::system_error(error, "posting failed");
  }
}

void Greetings::receive(const Message& message) {
  std::uint64_t number = 0;
  if (message.bytes().size() != sizeof number) return;  // It then counts as lost.
  std::memcpy(&number, message.bytes().data(), sizeof number);
  settle(number, message.completion());
}

void Greetings::settle(std::uint64_t number, const ibv_wc& completion) {
  if (check().accept(number, completion)) count_handled(1);
}

}  // namespace cqrt::bench
