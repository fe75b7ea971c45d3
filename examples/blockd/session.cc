#include "examples/blockd/session.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <utility>

#include "examples/blockd/log.h"
#include "examples/checked.h"

namespace blockd {
namespace {

/// Registering is slow, so a client keeps its data buffers across a pause shorter than this.
constexpr std::chrono::seconds idle_time{1};

}  // namespace

Session::Session(const Adapter& adapter, rdma_cm_id* id, Disk& disk, std::mutex& cm_mutex,
                 std::function<void()> on_closed)
    : id_(id),
      name_("client " + format_address(rdma_get_peer_addr(id))),
      disk_(disk),
      cm_mutex_(cm_mutex),
      pd_(adapter.pd_for_client()),
      data_access_(adapter.data_access()) {
  cqrt::EndpointOptions options;
  options.name = name_;
  options.sends = max_depth;  // One for each coroutine.
  options.chain = false;      // Or a reply would wait for the file I/O of the rest of its batch.
  options.shared_receives = adapter.receives();
  options.receives = receives_for_max_depth;  // These two apply if there is no SRQ.
  options.message_size = sizeof(Request);
  options.create_qp = [this](ibv_qp_init_attr& attributes) {
    return rdma_create_qp(id_, pd_.get(), &attributes) == 0 ? id_->qp : nullptr;
  };
  options.destroy_qp = [this](ibv_qp*) {
    const std::lock_guard lock(cm_mutex_);
    rdma_destroy_qp(id_);
  };
  options.on_message = [this](const cqrt::Endpoint&, cqrt::Message message) {
    on_request(message.bytes());
  };
  options.on_closed = std::move(on_closed);  // It also closes by itself, if the QP fails.
  endpoint_ = adapter.queues().open(std::move(options));
}

void Session::accept(std::uint8_t client_read_depth) {
  idle_timer_.emplace(endpoint_.queue(), [this] {
    if (serving_ == 0) spare_buffers_.clear();
  });

  const Welcome welcome{.disk_size = disk_.size()};
  rdma_conn_param parameters{};
  parameters.private_data = &welcome;
  parameters.private_data_len = sizeof(welcome);
  parameters.initiator_depth = std::min<std::uint8_t>(client_read_depth, max_depth);
  parameters.rnr_retry_count = 7;
  const std::lock_guard lock(cm_mutex_);
  example::checked(rdma_accept(id_, &parameters), "rdma_accept");
  log(name_ + " is on core " + std::to_string(endpoint_.queue().core()));
}

// It copies the request, so that no client can keep a buffer of the SRQ, however slow it is.
void Session::on_request(std::span<const std::byte> message) try {
  if (dropped_) return;
  // Those being served do not count: the client may have a reply before its send has completed.
  if (backlog_.size() == max_depth) return drop("it has too many requests unanswered");

  Request& request = backlog_.emplace_back();
  std::memcpy(&request, message.data(), std::min(message.size(), sizeof(request)));
  if (message.size() != sizeof(request)) request.command = {};  // Which is malformed.
  if (serving_ < max_depth) cqrt::spawn(serve_backlog(take_buffer()));
} catch (const std::exception& error) {
  drop(error.what());
}

std::unique_ptr<DataBuffer> Session::take_buffer() {
  if (spare_buffers_.empty()) return std::make_unique<DataBuffer>(pd_, data_access_);
  std::unique_ptr<DataBuffer> buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  return buffer;
}

cqrt::Task<> Session::serve_backlog(std::unique_ptr<DataBuffer> buffer) {
  ++serving_;
  while (!dropped_ && !backlog_.empty()) {
    const Request request = backlog_.front();
    backlog_.pop_front();
    const ibv_wc_status status = co_await serve(request, *buffer);
    if (status == IBV_WC_SUCCESS) continue;
    // A flush only follows from something else, such as a disconnection.
    drop(status == IBV_WC_WR_FLUSH_ERR ? "" : ibv_wc_status_str(status));
  }
  spare_buffers_.push_back(std::move(buffer));
  if (--serving_ == 0 && idle_timer_) idle_timer_->start(idle_time);
}

cqrt::Task<ibv_wc_status> Session::serve(Request request, const DataBuffer& memory) {
  const ibv_sge ours = memory.buffer(memory->data, request.length);
  const cqrt::RemoteBuffer theirs{request.address, request.rkey};
  Status status = disk_.check(request);

  if (status == Status::ok && request.command == Command::write) {
    const ibv_wc fetched = co_await cqrt::read(endpoint_, ours, theirs);
    if (fetched.status != IBV_WC_SUCCESS) co_return fetched.status;
  }
  if (status == Status::ok) status = disk_.carry_out(request, memory->data);
  if (status == Status::ok && request.command == Command::read) {
    const ibv_wc delivered = co_await cqrt::write(endpoint_, ours, theirs);
    if (delivered.status != IBV_WC_SUCCESS) co_return delivered.status;
  }

  memory->reply = {request.tag, status};
  const ibv_wc replied = co_await cqrt::send(endpoint_, memory.buffer(memory->reply));
  co_return replied.status;
}

void Session::drop(const std::string& reason) {
  if (!std::exchange(dropped_, true) && !reason.empty()) log(name_ + " is dropped: " + reason);
  close();
}

}  // namespace blockd
