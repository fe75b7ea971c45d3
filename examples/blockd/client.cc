#include "examples/blockd/client.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "examples/checked.h"

namespace blockd {
namespace {

using example::checked;

constexpr int resolve_timeout_ms = 5000;

std::string explain(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_DISCONNECTED) return "the daemon closed the connection";
  if (event.type != RDMA_CM_EVENT_REJECTED) {
    return std::string(rdma_event_str(event.type)) + "; check that an RDMA device can reach it";
  }
  const auto answer = event.message<Welcome>();
  if (answer.magic != protocol_magic) return "refused; check that blockd is listening there";
  if (answer.verdict == Welcome::Verdict::bad_hello) return "refused: it speaks another version";
  if (answer.verdict == Welcome::Verdict::full) return "refused: it has too many clients";
  return "refused: it is out of resources; see its log";
}

}  // namespace

Client::Client(const std::string& address, std::chrono::seconds timeout, const Hello& hello)
    : address_(address), timeout_(timeout), peer_(parse_address(address)) {
  watch_ = runtime_.cores().front().watch(channel_->fd, EPOLLIN, [this](std::uint32_t) {
    const std::optional<CmEvent> event = next_event(channel_);
    if (!event || event->type == RDMA_CM_EVENT_ADDR_CHANGE) return;
    event_ = event;
    if (event->status != 0 || event->type == RDMA_CM_EVENT_DISCONNECTED ||
        event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      fail(explain(*event));
    }
  });
  resolve();
  create_endpoint();
  connect(hello);
}

void Client::resolve() {
  checked(rdma_resolve_addr(id_.get(), nullptr, reinterpret_cast<sockaddr*>(&peer_),
                            resolve_timeout_ms),
          "no RDMA device reaches " + address_);
  await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
  checked(rdma_resolve_route(id_.get(), resolve_timeout_ms), "no route to " + address_);
  await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void Client::create_endpoint() {
  memory_.emplace(allocate_pd(id_->verbs),
                  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  const cqrt::Device device = runtime_.attach(id_->verbs, {.read_events = true});
  const auto on_error = [this](const cqrt::Error& error) {
    fail(std::string("the connection failed: ") + error.what());
  };
  queues_ = cqrt::SharedQueues(runtime_, device, {.name = address_, .on_error = on_error});
  for (Slot& slot : slots_) slot.client = this;

  cqrt::EndpointOptions options;
  options.name = address_;
  options.sends = max_depth;
  options.receives = receives_for_max_depth;
  options.message_size = sizeof(Reply);
  options.create_qp = [this](ibv_qp_init_attr& attributes) {
    return rdma_create_qp(id_.get(), memory_->pd(), &attributes) == 0 ? id_->qp : nullptr;
  };
  options.destroy_qp = [this](ibv_qp*) { rdma_destroy_qp(id_.get()); };
  options.on_message = [this](const cqrt::Endpoint&, cqrt::Message reply) {
    on_reply(reply.bytes());
  };
  options.on_closed = [this] {
    // Until the daemon has accepted, an event of rdma_cm tells the cause, such as a rejection.
    if (disk_size_ != 0) fail("the connection failed");
  };
  endpoint_ = queues_.open(std::move(options));
}

void Client::connect(const Hello& hello) {
  rdma_conn_param parameters{};
  parameters.private_data = &hello;
  parameters.private_data_len = sizeof(hello);
  parameters.responder_resources = RDMA_MAX_RESP_RES;
  parameters.retry_count = parameters.rnr_retry_count = 7;
  // On Soft-iWARP, it is this call that fails if nobody listens.
  checked(rdma_connect(id_.get(), &parameters),
          "cannot connect to " + address_ + "; check that blockd is listening there");
  const auto welcome = await_event(RDMA_CM_EVENT_ESTABLISHED).message<Welcome>();
  if (welcome.magic != protocol_magic) throw std::runtime_error(address_ + " is not a blockd");
  disk_size_ = welcome.disk_size;
}

Request Client::request(unsigned slot, Command command, std::uint64_t offset,
                        std::uint32_t length) const {
  return {slot,           command, length, offset, memory_->buffer((*memory_)->data.at(slot)).addr,
          memory_->rkey()};
}

void Client::submit(const Request& request, std::uint32_t size) {
  Slot& slot = slots_.at(request.tag);
  ibv_sge buffer = memory_->buffer((*memory_)->requests.at(request.tag) = request, size);
  ibv_send_wr send{};
  send.opcode = IBV_WR_SEND;
  send.sg_list = &buffer;
  send.num_sge = 1;
  if (const std::error_code error = endpoint_.post(slot, send)) {
    fail("cannot send on the connection: " + error.message());
    throw std::runtime_error(failure_);
  }
  slot.sending = true;
}

Status Client::finish(unsigned slot) {
  await([&] { return slots_.at(slot).done(); });
  return *std::exchange(slots_.at(slot).status, std::nullopt);
}

unsigned Client::await_any() {
  await([this] { return std::ranges::any_of(slots_, &Slot::done); });
  do {  // In turn, so that no slot waits behind one that is always ready.
    last_found_ = (last_found_ + 1) % max_depth;
  } while (!slots_.at(last_found_).done());
  return last_found_;
}

CmEvent Client::await_event(rdma_cm_event_type expected) {
  await([&] { return event_ && event_->type == expected; });
  return *event_;
}

void Client::await(const std::function<bool()>& condition) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + timeout_;
  while (!condition()) {
    const auto left = deadline - Clock::now();
    if (left.count() <= 0) fail("no answer in " + std::to_string(timeout_.count()) + " s");
    if (!failure_.empty()) throw std::runtime_error(failure_);
    runtime_.cores().front().poll(2 * max_depth, left);
  }
}

void Client::on_reply(std::span<const std::byte> message) {
  Reply reply{.tag = max_depth};
  if (message.size() == sizeof(reply)) std::memcpy(&reply, message.data(), sizeof(reply));
  if (reply.tag >= max_depth) return fail("the daemon sent a malformed reply");
  slots_.at(reply.tag).status = reply.status;
}

void Client::fail(const std::string& reason) {
  if (failure_.empty()) failure_ = address_ + ": " + reason;
}

void Client::Slot::on_complete(const ibv_wc& completion) {
  sending = false;
  if (completion.status != IBV_WC_SUCCESS) {
    client->fail(std::string("the connection failed: ") + ibv_wc_status_str(completion.status));
  }
}

void require_ok(Status status) {
  if (status == Status::ok) return;
  if (status == Status::out_of_range) throw std::runtime_error("a request lay beyond the disk");
  if (status == Status::no_space) throw std::runtime_error("the daemon's file system is full");
  if (status == Status::io_error) {
    throw std::runtime_error("the daemon's file gave an I/O error; see its kernel log");
  }
  throw std::runtime_error("the daemon did not understand a request");
}

}  // namespace blockd
