#include "cli/soak/server/checked_receives.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cli/soak/toil.h"

namespace cqrt::soak {

CheckedReceives::CheckedReceives(Side& side, Reception reception, std::uint64_t sender,
                                 std::function<void()> answer, Dice dice)
    : side_(side),
      reception_(reception),
      sender_(sender),
      answer_(std::move(answer)),
      dice_(dice),
      keeps_(dice_.one_in(3)),
      toil_(dice_.pick({0, 0, 0, 20})),
      region_(side.register_memory(requests_.data(), sizeof(requests_))) {
  for (Request& request : requests_) {
    request.owner = this;
    request.buffer.fill(poison);
  }
}

void CheckedReceives::start() {
  if (reception_ != Reception::operations) return;
  for (Request& request : std::span(requests_).first(dice_.size_up_to(requests_.size()))) {
    post(request);
  }
}

void CheckedReceives::miss_deadline(std::chrono::microseconds limit) {
  Request& request = requests_.front();
  if (request.deadline != Time::max()) return;
  side_.health.doom();
  request.deadline = Time::clock::now() + limit;
  post(request);
}

void CheckedReceives::post(Request& request) {
  ibv_sge buffer{reinterpret_cast<std::uintptr_t>(request.buffer.data()), sizeof(Payload),
                 region_->lkey};
  const ibv_recv_wr work{.wr_id = 0, .next = nullptr, .sg_list = &buffer, .num_sge = 1};
  request.outstanding.store(true, std::memory_order_relaxed);
  if (!side_.post(request, work, request.deadline)) request.outstanding = false;
}

void CheckedReceives::complete(Request& request, const ibv_wc& completion) {
  const Side::Scope scope(side_, /*own=*/true);
  if (!request.outstanding.exchange(false, std::memory_order_relaxed)) {
    return side_.violation(Count::duplicated,
                           "a receive completed twice, or though it was refused");
  }
  side_.judge_status(completion, request.deadline, /*must_miss=*/reception_ == Reception::deaf);
  const bool success = completion.status == IBV_WC_SUCCESS;
  if (success) {
    side_.stage.tally.add(Count::receive_operations);
    const std::size_t length = completion.opcode == IBV_WC_RECV ? completion.byte_len : 0;
    take(completion,
         std::as_bytes(std::span(request.buffer)).first(std::min(length, sizeof(Payload))));
  }
  request.buffer.fill(poison);
  if (success && reception_ == Reception::operations) post(request);
  side_.server.throw_if_asked();
}

void CheckedReceives::on_message(const Endpoint& from, Message message) {
  const Side::Scope scope(side_, /*own=*/true);
  const bool shared = reception_ == Reception::shared;
  side_.stage.tally.add(shared ? Count::shared_messages : Count::own_messages);
  if (from != side_.endpoint) side_.violation(Count::misdelivered, "on_message named another");
  take(message.completion(), message.bytes());
  if (keeps_ && dice_.one_in(2)) side_.server.shelf.hold(std::move(message), shared, side_.closed);
  side_.server.throw_if_asked();
}

void CheckedReceives::take(const ibv_wc& completion, std::span<const std::byte> bytes) {
  Stamp stamp{completion.imm_data};
  if (bytes.size() >= sizeof(stamp.bits)) {
    std::memcpy(&stamp.bits, bytes.data(), sizeof(stamp.bits));
  }
  const Stamp expected = Stamp::of(sender_, stamp.lane(), stamp.number());
  const Payload payload = expected.payload();
  const bool genuine =
      completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM
          ? bytes.empty() && completion.imm_data == expected.immediate()
          : std::ranges::equal(bytes, std::as_bytes(std::span(payload).first(expected.words())));
  if (!genuine) {
    return side_.violation(Count::misdelivered, "it got a message that its partner did not send");
  }

  std::atomic<std::uint32_t>& next = arrived_.at(static_cast<unsigned>(stamp.lane()));
  if (stamp.number() < next) {
    return side_.violation(Count::duplicated, "a message came twice, or after a later one");
  }
  if (stamp.number() > next && !side_.home->shrunk) {
    side_.violation(Count::lost, "a message came before an earlier one", stamp.number() - next);
  }
  next = stamp.number() + 1;
  if (dice_.one_in(4)) answer_();
  compute_for(toil_);
}

void CheckedReceives::finish() {
  for (const Request& request : requests_) {
    if (request.outstanding) {
      side_.violation(Count::lost, "a receive never completed");
    } else if (!is_poisoned(request.buffer)) {
      side_.violation(Count::touched_buffers, "a buffer changed after its receive had completed");
    }
  }
  region_.reset();
}

}  // namespace cqrt::soak
