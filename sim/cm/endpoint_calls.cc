// rdma_getaddrinfo, and the synchronous endpoints that are made from its results.

#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "runtime/soft/conventions.h"
#include "sim/cm/calls.h"

namespace cqrt::sim {
namespace {

// With malloc, since some programs replace the addresses in a result.
bool copy_address(const sockaddr* from, socklen_t size, sockaddr*& to, socklen_t& to_size) {
  if (to != nullptr || size == 0) return true;
  to = static_cast<sockaddr*>(std::malloc(size));
  if (to == nullptr) return false;
  std::memcpy(to, from, size);
  to_size = size;
  return true;
}

/// Returns what getaddrinfo does.
int look_up(const char* node, const char* service, rdma_addrinfo& info) {
  const bool passive = (info.ai_flags & RAI_PASSIVE) != 0;
  addrinfo hints{};
  hints.ai_flags =
      (passive ? AI_PASSIVE : 0) | ((info.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
  hints.ai_family = info.ai_family;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(node, service, &hints, &found)) return error;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  info.ai_family = found->ai_family;
  const bool copied =
      copy_address(found->ai_addr, found->ai_addrlen, passive ? info.ai_src_addr : info.ai_dst_addr,
                   passive ? info.ai_src_len : info.ai_dst_len);
  return copied ? 0 : EAI_MEMORY;
}

/// Returns as rdma_* calls do.
int set_up(rdma_cm_id* id, const rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (attributes != nullptr) attributes->qp_type = static_cast<ibv_qp_type>(info.ai_qp_type);
  if ((info.ai_flags & RAI_PASSIVE) != 0) {
    if (pd != nullptr) id->pd = pd;
    if (attributes != nullptr) Id::of(id).callers_qp = *attributes;
    return rdma_bind_addr(id, info.ai_src_addr);
  }
  if (rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, 0) != 0 ||
      rdma_resolve_route(id, 0) != 0) {
    return -1;
  }
  return attributes != nullptr ? rdma_create_qp(id, pd, attributes) : 0;
}

int give_up(rdma_cm_id* id) {
  const int error = errno;
  rdma_destroy_ep(id);
  return soft::as_minus_one(error);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** result) {
  const bool named = node != nullptr || service != nullptr;
  if (!named && hints == nullptr) return soft::as_minus_one(EINVAL);
  const rdma_addrinfo wanted = hints != nullptr ? *hints : rdma_addrinfo{};
  std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)> info(
      static_cast<rdma_addrinfo*>(std::calloc(1, sizeof wanted)), rdma_freeaddrinfo);
  if (!info) return soft::as_minus_one(ENOMEM);

  const bool datagrams = wanted.ai_qp_type == IBV_QPT_UD || wanted.ai_port_space == RDMA_PS_UDP;
  info->ai_flags = wanted.ai_flags;
  info->ai_family = wanted.ai_family;
  info->ai_qp_type = wanted.ai_qp_type;
  info->ai_port_space = wanted.ai_port_space;
  if (info->ai_qp_type == 0) info->ai_qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC;
  if (info->ai_port_space == 0) info->ai_port_space = datagrams ? RDMA_PS_UDP : RDMA_PS_TCP;
  if (const int error = named ? look_up(node, service, *info) : 0) return error;
  if (!copy_address(wanted.ai_src_addr, wanted.ai_src_len, info->ai_src_addr, info->ai_src_len) ||
      !copy_address(wanted.ai_dst_addr, wanted.ai_dst_len, info->ai_dst_addr, info->ai_dst_len)) {
    return soft::as_minus_one(ENOMEM);
  }
  *result = info.release();
  return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo* info) {
  while (info != nullptr) {
    std::free(info->ai_src_addr);
    std::free(info->ai_dst_addr);
    std::free(std::exchange(info, info->ai_next));
  }
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* info, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  rdma_cm_id* made = nullptr;
  const auto space = static_cast<rdma_port_space>(info->ai_port_space);
  if (rdma_create_id(nullptr, &made, nullptr, space) != 0) return -1;
  if (set_up(made, *info, pd, attributes) != 0) return give_up(made);
  *id = made;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listener, rdma_cm_id** id) {
  if (!Id::of(listener).synchronous) return soft::as_minus_one(EINVAL);
  rdma_cm_event* request = nullptr;
  if (rdma_get_cm_event(listener->channel, &request) != 0) return -1;
  if (request->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    rdma_ack_cm_event(request);
    return soft::as_minus_one(EINVAL);
  }
  rdma_cm_id* const caller = request->id;
  caller->event = request;
  std::optional<ibv_qp_init_attr> attributes = Id::of(listener).callers_qp;
  if (attributes && rdma_create_qp(caller, listener->pd, &*attributes) != 0) return give_up(caller);
  *id = caller;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
