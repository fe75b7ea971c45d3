#include "benchmarks/workload/echo_clients.h"

#include <cqrt/testing.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <span>

namespace cqrt::bench {
namespace {

/// Marks the `wr_id` of a send, whose other bits are the index of its client.
constexpr std::uint64_t send_mark = std::uint64_t{1} << 63U;
constexpr unsigned batch_size = 128;

unsigned buffers_for(EchoLoad load) { return load.in_flight() + BareSrq::list_length; }

}  // namespace

EchoClients::EchoClients(ibv_pd* pd, EchoLoad load)
    : window_(load.window()),
      window_bits_(std::countr_zero(window_)),
      check_(load.in_flight()),
      batch_(batch_size),
      pd_(pd),
      receives_(pd, buffers_for(load), sizeof(Echo)),
      cq_(own("ibv_create_cq",
              testing::create_cq(pd->context, static_cast<int>(load.cq_depth(buffers_for(load))),
                                 nullptr, nullptr, 0),
              testing::destroy_cq)) {
  for (unsigned place = 0; place < window_; ++place) {
    buffers_[place].addr = reinterpret_cast<std::uintptr_t>(&payloads_[place]);
    buffers_[place].length = sizeof(Echo);
    ibv_send_wr& request = list_[place];
    request.wr_id = send_mark;
    request.sg_list = &buffers_[place];
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_INLINE;
    if (place > 0) list_[place - 1].next = &request;
  }
}

ibv_qp* EchoClients::add() {
  ibv_qp_init_attr attributes = EchoLoad::qp_attributes(cq_.get(), receives_.get());
  qps_.push_back(own("ibv_create_qp", testing::create_qp(pd_, &attributes), testing::destroy_qp));
  ibv_qp* const qp = qps_.back().get();
  clients_.push_back({.qp = qp, .next_number = clients_.size() * window_, .qp_number = qp->qp_num});
  return qp;
}

[[gnu::always_inline]] inline void EchoClients::send_if_ready(Client& client) {
  if (client.awaited > 0 || client.room < window_ || stopped_) return;
  for (unsigned place = 0; place < window_; ++place) {
    payloads_[place].number = client.next_number + place;
  }
  client.next_number += check_.lanes();
  client.awaited = window_;
  client.room -= window_;
  // A window divides the interval, so every signal stands for exactly that many sends.
  client.unsignalled = (client.unsignalled + window_) % EchoLoad::signal_interval;
  ibv_send_wr& last = list_[window_ - 1];
  last.wr_id = send_mark | static_cast<std::uint64_t>(&client - clients_.data());
  last.send_flags = IBV_SEND_INLINE | (client.unsignalled == 0 ? IBV_SEND_SIGNALED : 0);

  requests_ += window_;
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(client.qp, list_.data(), &refused); error != 0) [[unlikely]] {
    fail_call("ibv_post_send", std::abs(error));
  }
}

[[gnu::always_inline]] inline void EchoClients::take_reply(const ibv_wc& completion) {
  const auto buffer = static_cast<std::uint32_t>(completion.wr_id);
  std::uint64_t number = 0;
  std::memcpy(&number, receives_.buffer(buffer), sizeof number);
  receives_.give_back(buffer);

  const std::size_t index = (number & (check_.lanes() - 1)) >> window_bits_;
  if (index >= clients_.size() || clients_[index].qp_number != completion.qp_num ||
      completion.byte_len != sizeof(Echo)) [[unlikely]] {
    return fail("a client got a reply that is not the echo of one of its requests");
  }
  if (!check_.accept(number, completion)) [[unlikely]] {
    return;
  }
  ++replies_;
  Client& client = clients_[index];
  if (--client.awaited == 0) send_if_ready(client);
}

void EchoClients::take_turn() {
  const int count = ibv_poll_cq(cq_.get(), batch_size, batch_.data());
  if (count < 0) fail_call("ibv_poll_cq", EIO);
  if (count == 0) {
    // On the software device, each poll takes a cache line from the server that fills this CQ.
    constexpr std::chrono::nanoseconds between_polls(500);
    const Time start = Clock::now();
    idle_ += spin_until(start + between_polls) - start;
  }
  for (const ibv_wc& completion : std::span(batch_).first(count)) {
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      fail(std::string("a completion failed: ") + ibv_wc_status_str(completion.status));
    } else if ((completion.wr_id & send_mark) == 0) {
      take_reply(completion);
    } else {
      Client& client = clients_[completion.wr_id & ~send_mark];
      client.room += EchoLoad::signal_interval;
      send_if_ready(client);
    }
  }
}

void EchoClients::start() {
  for (Client& client : clients_) send_if_ready(client);
}

void EchoClients::run_for(Duration length) {
  constexpr unsigned turns_per_clock_read = 8;
  for (const Time end = Clock::now() + length; Clock::now() < end;) {
    for (unsigned turn = 0; turn < turns_per_clock_read; ++turn) take_turn();
  }
}

void EchoClients::drain(Duration patience) {
  stopped_ = true;
  for (Time deadline = Clock::now() + patience; replies_ < requests_;) {
    const Time now = Clock::now();
    const std::uint64_t before = replies_;
    take_turn();
    if (replies_ != before) {
      deadline = Clock::now() + patience;
    } else if (now > deadline) {
      return;
    }
  }
}

Faults EchoClients::faults() const {
  Faults faults = faults_;
  faults.add(check_.faults(requests_));
  return faults;
}

void EchoClients::fail(const std::string& text) {
  stopped_ = true;
  faults_.add({.failed = 1, .first_failure = text});
}

}  // namespace cqrt::bench
