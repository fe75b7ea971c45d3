#include "sim/wire/qp_attributes.h"

#include <algorithm>
#include <chrono>

#include "runtime/soft/control.h"
#include "sim/fabric/port.h"

namespace cqrt::sim {
namespace {

using namespace std::chrono_literals;

// The widths of these fields on an adapter.
constexpr unsigned timer_mask = 31;
constexpr unsigned retry_mask = 7;
constexpr std::uint32_t number_mask = 0xffffff;

int allowed_attributes(ibv_qp_state from, ibv_qp_state to) {
  constexpr int when_connected = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
  switch (to) {
    case IBV_QPS_INIT:
      return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
      return IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU |
             IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    case IBV_QPS_RTS:
      if (from == IBV_QPS_RTS) return when_connected;
      return when_connected | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC;
    default:
      return 0;
  }
}

}  // namespace

bool is_valid_change(ibv_qp_state from, const ibv_qp_attr& change, int mask) {
  const auto sets = [mask](int attribute) { return (mask & attribute) != 0; };
  const ibv_qp_state to = sets(IBV_QP_STATE) ? change.qp_state : from;
  if (sets(~(IBV_QP_STATE | allowed_attributes(from, to)))) return false;
  if (sets(IBV_QP_PORT) && change.port_num != port_number) return false;
  if (sets(IBV_QP_PKEY_INDEX) && change.pkey_index != 0) return false;
  if (sets(IBV_QP_MAX_QP_RD_ATOMIC) && change.max_rd_atomic > soft::max_reads_in_flight) {
    return false;
  }
  if (to != IBV_QPS_RTR) return true;
  const ibv_ah_attr& address = change.ah_attr;
  return address.port_num == port_number &&
         (address.is_global == 0 || address.grh.sgid_index == 0) &&
         change.path_mtu >= IBV_MTU_256 && change.path_mtu <= port_mtu &&
         change.max_dest_rd_atomic <= soft::max_reads_in_flight;
}

void apply_change(const ibv_qp_attr& change, int mask, ibv_qp_attr& attributes) {
  const auto take = [&](int attribute, auto field) {
    if ((mask & attribute) != 0) attributes.*field = change.*field;
  };
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  attributes.dest_qp_num &= number_mask;
  attributes.rq_psn &= number_mask;
  attributes.sq_psn &= number_mask;
}

bool leads_to_port(const ibv_ah_attr& address) {
  if (address.is_global == 0) return address.dlid == port_lid;
  return std::ranges::equal(address.grh.dgid.raw, port_gid.raw);
}

detail::Duration retry_time(const ibv_qp_attr& attributes) {
  const unsigned timeout = attributes.timeout & timer_mask;
  if (timeout == 0) return detail::Duration::max();
  return 4096ns * (std::int64_t{1} << timeout) * ((attributes.retry_cnt & retry_mask) + 1);
}

detail::Duration rnr_retry_time(const ibv_qp_attr& attributes, unsigned timer) {
  const unsigned retries = attributes.rnr_retry & retry_mask;
  if (retries == retry_mask) return detail::Duration::max();
  // InfiniBand's codes: 1 is 10 us, the time doubles with every two from 2, and 0 stands for 32.
  const unsigned code = (timer & timer_mask) == 0 ? 32 : timer & timer_mask;
  const detail::Duration base = code % 2 == 0 || code == 1 ? 10us : 15us;
  return base * (1U << (code / 2)) * retries;
}

}  // namespace cqrt::sim
