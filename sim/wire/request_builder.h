#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/soft/qp.h"

namespace cqrt::sim {

/// The ibv_wr_* calls of an extended QP. They build a list, which is posted whole or not at all.
///
/// Thread: any. ibv_wr_start keeps other threads out until the list is posted or dropped.
class RequestBuilder {
 public:
  static constexpr std::uint64_t operations =
      IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_SEND |
      IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
      IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

  /// Fills in the QP's calls.
  explicit RequestBuilder(soft::Qp& qp);

 private:
  struct Draft {
    ibv_send_wr request{};
    std::vector<ibv_sge> buffers;
    std::vector<std::byte> inline_data;
  };

  static RequestBuilder& of(ibv_qp_ex* qp);
  static void fill_operations(ibv_qp_ex& calls);
  ibv_send_wr& add(ibv_wr_opcode opcode, std::uint32_t key = 0, std::uint64_t address = 0);
  void set_buffers(std::span<const ibv_sge> buffers);
  void set_inline_data(std::span<const ibv_data_buf> pieces);
  int post();
  void finish();

  soft::Qp& qp_;
  std::mutex mutex_;
  std::deque<Draft> drafts_;
  int error_ = 0;
};

}  // namespace cqrt::sim
