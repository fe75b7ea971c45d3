#include "tests/sim/sim_rig.h"

namespace cqrt::testing {

void bring_up(ibv_qp* qp, std::uint32_t peer, const Terms& terms) {
  ibv_qp_attr attributes{};
  attributes.port_num = attributes.ah_attr.port_num = 1;
  attributes.qp_access_flags = terms.access;
  attributes.ah_attr.dlid = terms.lid;
  attributes.path_mtu = IBV_MTU_1024;
  attributes.dest_qp_num = peer;
  attributes.max_dest_rd_atomic = attributes.max_rd_atomic = 4;
  attributes.min_rnr_timer = 1;
  attributes.sq_psn = terms.send_psn;
  attributes.timeout = terms.timeout;
  attributes.rnr_retry = terms.rnr_retry;
  const auto move = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    ASSERT_EQ(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask), 0) << state;
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

void SimRig::open_sim() {
  memory.assign(std::size_t{4} * large, '.');
  open(open_device("sim0"));
}

std::string SimRig::fill(std::size_t offset, std::size_t length, unsigned seed) {
  char* const bytes = &memory[offset];
  for (std::size_t at = 0; at < length; ++at) {
    bytes[at] = static_cast<char>(at % 251 + at / 509 + seed);
  }
  return {bytes, length};
}

Statuses statuses_of(const Entries& entries) {
  Statuses statuses;
  for (const ibv_wc& entry : entries) statuses.push_back(entry.status);
  return statuses;
}

}  // namespace cqrt::testing
