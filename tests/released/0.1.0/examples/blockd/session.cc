#include "examples/blockd/session.h"

#include <cqrt/coroutine.h>

#include <algorithm>
#include <utility>

#include "examples/blockd/log.h"
#include "examples/checked.h"

namespace blockd {
namespace {

/// The client is never told a key. iWARP delivers a read's data as a remote write.
unsigned access_for(const ibv_context* context) {
  const bool iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
  return IBV_ACCESS_LOCAL_WRITE | (iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
}

}  // namespace

Session::Session(cqrt::Runtime& runtime, const cqrt::Device& device, rdma_cm_id* id, Disk& disk,
                 std::mutex& cm_mutex, std::function<void()> on_closed)
    : id_(id),
      name_("client " + format_address(rdma_get_peer_addr(id))),
      disk_(disk),
      cm_mutex_(cm_mutex),
      memory_(id->verbs, access_for(id->verbs)),
      queue_(runtime, device,
             {
                 .name = name_,
                 .depth = slot_count,  // Each slot has one request outstanding at a time.
                 .may_block = true,    // For the file I/O.
                 .on_closed = [tell = std::move(on_closed)](std::error_code) { tell(); },
             }) {}

void Session::accept(std::uint8_t client_read_depth) {
  const auto destroy_qp = [this](ibv_qp*) {
    const std::lock_guard lock(cm_mutex_);
    rdma_destroy_qp(id_);
  };
  ibv_qp* const qp = create_qp(id_, memory_.pd(), queue_.queue().cq(), slot_count);
  try {
    // The endpoint also closes by itself, when the QP or the device fails.
    endpoint_ = cqrt::Endpoint(queue_, qp, destroy_qp, [this] { close(); });
  } catch (...) {
    destroy_qp(qp);
    throw;
  }
  for (Slot& slot : memory_->slots) serve(slot);

  const Welcome welcome{.disk_size = disk_.size()};
  rdma_conn_param parameters{};
  parameters.private_data = &welcome;
  parameters.private_data_len = sizeof(welcome);
  parameters.initiator_depth = std::min<std::uint8_t>(client_read_depth, max_depth);
  parameters.rnr_retry_count = 7;
  const std::lock_guard lock(cm_mutex_);
  example::checked(rdma_accept(id_, &parameters), "rdma_accept");
  log(name_ + " is on core " + std::to_string(queue_.queue().core()));
}

example::Detached Session::serve(Slot& slot) {
  while (true) {
    slot.request = {};
    ibv_wc wc = co_await cqrt::receive(endpoint_, memory_.buffer(slot.request));
    if (!succeeded(wc)) break;

    const Request& request = slot.request;
    const ibv_sge ours = memory_.buffer(slot.data, request.length);
    const cqrt::RemoteBuffer theirs{request.address, request.rkey};
    Status status = wc.byte_len == sizeof(request) ? disk_.check(request) : Status::malformed;

    if (status == Status::ok && request.command == Command::write) {
      wc = co_await cqrt::read(endpoint_, ours, theirs);
      if (!succeeded(wc)) break;
    }
    if (status == Status::ok) status = disk_.carry_out(request, slot.data);
    if (status == Status::ok && request.command == Command::read) {
      wc = co_await cqrt::write(endpoint_, ours, theirs);
      if (!succeeded(wc)) break;
    }

    slot.reply = {request.tag, status};
    wc = co_await cqrt::send(endpoint_, memory_.buffer(slot.reply));
    if (!succeeded(wc)) break;
  }
  endpoint_.close();
}

bool Session::succeeded(const ibv_wc& completion) const {
  if (completion.status != IBV_WC_SUCCESS && completion.status != IBV_WC_WR_FLUSH_ERR) {
    log(name_ + " is dropped: " + ibv_wc_status_str(completion.status));
  }
  return completion.status == IBV_WC_SUCCESS;
}

}  // namespace blockd
