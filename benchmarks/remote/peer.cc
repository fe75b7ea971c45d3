#include "benchmarks/remote/peer.h"

#include <algorithm>
#include <stdexcept>

#include "benchmarks/output/grid.h"

namespace cqrt::bench::remote {
namespace {

constexpr unsigned depth = 16;  // Slots below this are for receives, and as many above for sends.
constexpr auto heartbeat_interval = std::chrono::milliseconds(250);
// On iWARP a send completes unread, and one that finds no receive ends the connection. A peer that
// is busy for a while must therefore not be sent heartbeats without end.
constexpr unsigned max_unanswered = 4;

}  // namespace

Peer::Peer(const CmChannel& channel, OwnedId id, Duration patience,
           std::function<void(CmEvent)> on_event)
    : channel_(channel),
      id_(std::move(id)),
      name_(Address(*rdma_get_peer_addr(id_.get())).text()),
      patience_(patience),
      on_event_(std::move(on_event)),
      runtime_({.wait = WaitMode::event, .log_level = LogLevel::error}, {.host_cores = 1}),
      device_(runtime_.attach(id_->verbs)),
      buffer_(id_->verbs, 2 * depth * max_message_bytes, 0),
      queue_(runtime_.create_queue(
          device_, {.name = "control",
                    .depth = 2 * depth,
                    .on_completions = [this](Batch batch) { handle(batch); },
                    .on_error = [this](const Error& error) { lose(error.what()); }})),
      qp_(buffer_.create_qp(queue_.cq(), depth, depth, 0)) {}

void Peer::open(Role role) {
  // On iWARP the end that accepts may not speak first.
  heartbeats_left_ = role == Role::client ? max_unanswered : 0;
  bring_up(*id_, terms());
  for (unsigned slot = 0; slot < depth; ++slot) post_receive(slot);
  last_sent_ = last_heard_ = Clock::now();
}

void Peer::send(const Message& message) {
  // The ends take turns, so only a peer that breaks the protocol can fill the queue.
  if (sent_ - confirmed_ == depth) throw ProtocolError(name_ + " does not read what it is sent");
  const std::string bytes = encode(message);
  const std::uint64_t slot = depth + sent_++ % depth;
  bytes.copy(buffer_.data() + slot * max_message_bytes, max_message_bytes);
  ibv_sge buffer = buffer_of(slot, bytes.size());
  ibv_send_wr request{};
  request.wr_id = slot;
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_.get(), &request, &refused) != 0) lose("the connection takes no sends");
  last_sent_ = Clock::now();
}

void Peer::wait(Duration longest) {
  if (loss_.empty()) {
    const Core& core = runtime_.cores().front();
    const Time now = Clock::now();
    if (heartbeats_left_ > 0 && sent_ == confirmed_ && now - last_sent_ >= heartbeat_interval) {
      --heartbeats_left_;
      send(Heartbeat{});
    }
    await_readable(now + std::min<Duration>(longest, heartbeat_interval), core.fd(), channel_.fd());
    // Read before the turns, so that time spent off the CPU does not count against the peer.
    const Time looked = Clock::now();
    core.poll();
    core.poll();
    read_cm_events();
    if (looked - last_heard_ > patience_) {
      lose("it has been silent for " + format_round_number(in_seconds(patience_)) +
           " s (--timeout)");
    }
    // What it said before it went is worth reading first.
    if (loss_.empty() || has_message()) return;
  }
  throw std::runtime_error("lost the peer " + name_ + ": " + loss_);
}

void Peer::wake() const {
  runtime_.cores().front().post([] {});
}

Message Peer::receive() {
  while (!has_message()) wait();
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Peer::reject(const Message& unexpected) const {
  if (const auto* refusal = std::get_if<Refusal>(&unexpected)) {
    throw std::runtime_error(name_ + " refused: " + refusal->reason);
  }
  throw ProtocolError(name_ + (std::holds_alternative<Goodbye>(unexpected)
                                   ? " gave up in the middle of a measurement"
                                   : " sent a message out of turn"));
}

void Peer::handle(Batch batch) {
  for (const ibv_wc& completion : batch) {
    if (completion.status != IBV_WC_SUCCESS) return lose(ibv_wc_status_str(completion.status));
    if (completion.wr_id >= depth) {
      ++confirmed_;
      continue;
    }
    last_heard_ = Clock::now();
    heartbeats_left_ = max_unanswered;
    try {
      Message message = decode_message(
          {buffer_.data() + completion.wr_id * max_message_bytes, completion.byte_len});
      if (inbox_.size() == depth) throw ProtocolError("it sends without waiting for answers");
      if (!std::holds_alternative<Heartbeat>(message)) inbox_.push_back(std::move(message));
    } catch (const ProtocolError& error) {
      return lose(error.what());
    }
    post_receive(completion.wr_id);
  }
}

void Peer::post_receive(std::uint64_t slot) {
  ibv_sge buffer = buffer_of(slot, max_message_bytes);
  ibv_recv_wr request{.wr_id = slot, .next = nullptr, .sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(qp_.get(), &request, &refused) != 0) lose("the connection takes no receives");
}

void Peer::read_cm_events() {
  while (std::optional<CmEvent> event = channel_.next(Time())) {
    if (event->id != id_.get()) {
      on_event_(std::move(*event));
    } else if (event->type != RDMA_CM_EVENT_ESTABLISHED) {
      lose(event->type == RDMA_CM_EVENT_REJECTED ? "it gave up connecting" : explain(*event));
    }
  }
}

void Peer::lose(const std::string& reason) {
  if (loss_.empty()) loss_ = reason;
}

ibv_sge Peer::buffer_of(std::uint64_t slot, std::size_t bytes) const {
  return {.addr = reinterpret_cast<std::uintptr_t>(buffer_.data()) + slot * max_message_bytes,
          .length = static_cast<std::uint32_t>(bytes),
          .lkey = buffer_.mr().lkey};
}

}  // namespace cqrt::bench::remote
