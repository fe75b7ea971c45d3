// Ids, their addresses and their options.

#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <new>

#include "runtime/soft/conventions.h"
#include "sim/cm/calls.h"

namespace cqrt::sim {
namespace {

template <typename Value>
int read_option(const void* given, std::size_t size, Value& value) {
  if (given == nullptr || size != sizeof value) return EINVAL;
  std::memcpy(&value, given, size);
  return 0;
}

int set_option(Id& id, int name, const void* given, std::size_t size) {
  std::uint8_t byte = 0;
  int flag = 0;
  switch (name) {
    case RDMA_OPTION_ID_TOS:
      return read_option(given, size, byte);
    case RDMA_OPTION_ID_REUSEADDR:
      return read_option(given, size, flag);
    case RDMA_OPTION_ID_AFONLY:
      return read_option(given, size, id.ipv6_only);
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      return read_option(given, size, id.ack_timeout);
    default:
      return ENOSYS;
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_context** rdma_get_devices(int* count) {
  ibv_context** list = nullptr;
  const int error = Manager::with([&](Manager& manager, Manager::Lock& /*lock*/) {
    list = new ibv_context* [2] { manager.context(), nullptr };
    return 0;
  });
  if (count != nullptr) *count = error == 0 ? 1 : 0;
  return soft::as_pointer(error, list);
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space space) {
  return soft::as_minus_one(Manager::with([=](Manager& manager, Manager::Lock& /*lock*/) {
    if (space != RDMA_PS_TCP && space != RDMA_PS_IB) return EOPNOTSUPP;
    *id = &manager.create_id(manager.find_channel(channel), context, space);
    return 0;
  }));
}

int rdma_destroy_id(rdma_cm_id* id) {
  drop_kept_event(id);
  return soft::as_minus_one(Manager::with([id](Manager& manager, Manager::Lock& lock) {
    manager.destroy_id(Id::of(id), lock);
    return 0;
  }));
}

int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, std::size_t size) {
  return soft::as_minus_one(with_id(id, [=](Id& self) {
    return level == RDMA_OPTION_ID ? set_option(self, name, value, size) : ENOSYS;
  }));
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  const std::optional<Address> own = Address::of(address);
  return soft::as_minus_one(with_id(id, [&](Id& self) { return own ? self.bind(*own) : EINVAL; }));
}

int rdma_listen(rdma_cm_id* id, int /*backlog*/) {
  return soft::as_minus_one(with_id(id, [](Id& self) { return self.listen(); }));
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int /*timeout*/) {
  const std::optional<Address> own = Address::of(source);
  const std::optional<Address> peer = Address::of(destination);
  if (!peer || (source != nullptr && !own)) return soft::as_minus_one(EINVAL);
  return conclude(id, with_id(id, [&](Id& self) { return self.resolve_address(own, *peer); }));
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout*/) {
  return conclude(id, with_id(id, [](Id& self) { return self.resolve_route(); }));
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }

__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
