#include <cqrt/testing.h>
#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/device/status.h"
#include "runtime/device/verbs.h"
#include "runtime/soft/device.h"

namespace cqrt::testing {
namespace {

using detail::call_failed;
using detail::make_error;

constexpr unsigned max_gids = 256;  // An address holds the index in one byte.

/// The way from a port back to itself.
struct Path {
  ibv_ah_attr address{};
  ibv_mtu mtu = IBV_MTU_4096;
};

std::string describe(ibv_context* context) {
  return "device " + detail::quote(ibv_get_device_name(context->device));
}

/// Higher is likelier to work. A link-local address often has no route, not even to itself.
int rank(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 1;
  in6_addr address{};
  std::memcpy(&address, entry.gid.raw, sizeof address);
  if (IN6_IS_ADDR_V4MAPPED(&address)) return 3;
  return IN6_IS_ADDR_LINKLOCAL(&address) ? 0 : 2;
}

ibv_gid_entry choose_gid(ibv_context* context, unsigned port, unsigned table_size,
                         std::optional<unsigned> wanted) {
  std::optional<ibv_gid_entry> best;
  std::string in_use;
  for (unsigned index = 0; index < std::min(table_size, max_gids); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0) continue;
    if (index == wanted) return entry;
    in_use += (best ? ", " : "") + std::to_string(index);
    if (!best || rank(entry) > rank(*best)) best = entry;
    if (!wanted && rank(entry) == 3) break;
  }
  const std::string where = describe(context) + ", port " + std::to_string(port);
  if (!best) {
    throw make_error(EADDRNOTAVAIL, where + ": no GID; give its network interface an IP address");
  }
  if (wanted) {
    throw make_error(EINVAL, where + ": no GID has index " + std::to_string(*wanted) +
                                 "; use one of " + in_use + ", or leave the index out");
  }
  return *best;
}

Path find_path(ibv_context* context, unsigned ports, std::optional<unsigned> gid_index,
               std::optional<unsigned> wanted_port) {
  if (wanted_port && (*wanted_port == 0 || *wanted_port > ports)) {
    throw make_error(EINVAL, describe(context) + ": there is no port " +
                                 std::to_string(*wanted_port) +
                                 "; pass Device::port(), or leave the port out");
  }
  Path path;
  if (soft::is_soft(context)) {
    if (gid_index.value_or(0) != 0) {
      throw make_error(EINVAL, describe(context) + ": no GID has index " +
                                   std::to_string(*gid_index) + "; use 0, or leave the index out");
    }
    path.address.port_num = 1;
    return path;
  }
  for (unsigned port = wanted_port.value_or(1); port <= wanted_port.value_or(ports); ++port) {
    ibv_port_attr attributes{};
    if (const int error = detail::from_status(ibv_query_port(context, port, &attributes))) {
      throw call_failed(describe(context), "ibv_query_port", error);
    }
    if (attributes.state != IBV_PORT_ACTIVE) continue;
    path.mtu = attributes.active_mtu;
    path.address.port_num = port;
    path.address.dlid = attributes.lid;
    if (gid_index || attributes.link_layer == IBV_LINK_LAYER_ETHERNET ||
        (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0) {
      const ibv_gid_entry entry = choose_gid(context, port, attributes.gid_tbl_len, gid_index);
      path.address.is_global = 1;
      path.address.grh.dgid = entry.gid;
      path.address.grh.sgid_index = entry.gid_index;
      path.address.grh.hop_limit = 1;
    }
    return path;
  }
  const std::string fault =
      wanted_port ? "port " + std::to_string(*wanted_port) + " is not active" : "no port is active";
  throw make_error(ENETDOWN, describe(context) + ": " + fault + "; bring its link up");
}

void move_to(ibv_qp* qp, ibv_qp_state state, const char* state_name, ibv_qp_attr attributes,
             int mask) {
  attributes.qp_state = state;
  if (const int error = modify_qp(qp, &attributes, IBV_QP_STATE | mask)) {
    throw call_failed(describe(qp->context) + ", QP " + std::to_string(qp->qp_num),
                      std::string("ibv_modify_qp to ") + state_name, error,
                      error == EINVAL ? "connect needs RC QPs that are new or reset" : "");
  }
}

void bring_up(ibv_qp* qp, const ibv_qp* peer, const Path& path, const ibv_device_attr& limits) {
  ibv_qp_attr attributes{};
  attributes.port_num = path.address.port_num;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  if (limits.atomic_cap != IBV_ATOMIC_NONE) attributes.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC;
  move_to(qp, IBV_QPS_INIT, "INIT", attributes,
          IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

  const int reads_in_flight = std::min({16, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom});
  attributes.ah_attr = path.address;
  attributes.path_mtu = path.mtu;
  attributes.dest_qp_num = peer->qp_num;
  attributes.max_dest_rd_atomic = reads_in_flight;
  attributes.min_rnr_timer = 12;  // 0.64 ms.
  move_to(qp, IBV_QPS_RTR, "RTR", attributes,
          IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

  attributes.timeout = 16;  // 268 ms a try, since a loaded machine can starve Soft-RoCE for long.
  // Soft-RoCE never gives up at 7. With fewer, Linux 6.1 fails a send that waits long for a
  // receive.
  attributes.retry_cnt = 7;
  attributes.rnr_retry = 7;  // For ever.
  attributes.max_rd_atomic = reads_in_flight;
  move_to(qp, IBV_QPS_RTS, "RTS", attributes,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
              IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

void connect(ibv_qp* first, ibv_qp* second, std::optional<unsigned> gid_index) {
  connect(first, second, gid_index, std::nullopt);
}

void connect(ibv_qp* first, ibv_qp* second, std::optional<unsigned> gid_index,
             std::optional<unsigned> port) {
  if (first == nullptr || second == nullptr) {
    throw make_error(EINVAL, "connect: a QP is null; check what create_qp returned");
  }
  ibv_context* context = first->context;
  if (context->device != second->context->device) {
    throw make_error(EINVAL, "connect: the QPs are on two devices; create both on one");
  }
  if (!soft::is_soft(context) && context->device->transport_type == IBV_TRANSPORT_IWARP) {
    throw make_error(EOPNOTSUPP, "connect: " + describe(context) +
                                     " is iWARP, whose QPs connect only through rdma_cm; use "
                                     "rdma_connect and rdma_accept on the device's IP address");
  }
  ibv_device_attr limits{};
  if (const int error = detail::Verbs::of(context).query_device(context, limits)) {
    throw call_failed(describe(context), "ibv_query_device", error);
  }
  const Path path = find_path(context, limits.phys_port_cnt, gid_index, port);
  bring_up(first, second, path, limits);
  if (second != first) bring_up(second, first, path, limits);
}

}  // namespace cqrt::testing
