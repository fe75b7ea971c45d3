#include "runtime/delivery/copied_entries.h"

namespace cqrt::detail {

// NOLINTNEXTLINE(*-member-init): an Entry uses only the fields that are set here.
CopiedEntries::CopiedEntries(std::span<const ibv_wc> entries, bool with_timestamps) {
  next_poll = [](ibv_cq_ex* cq) {
    static_cast<CopiedEntries*>(cq)->stand_at(&at(cq) + 1);
    return 0;
  };
  read_opcode = [](ibv_cq_ex* cq) { return at(cq).opcode; };
  read_vendor_err = [](ibv_cq_ex* cq) { return at(cq).vendor_err; };
  read_byte_len = [](ibv_cq_ex* cq) { return at(cq).byte_len; };
  read_imm_data = [](ibv_cq_ex* cq) { return at(cq).imm_data; };
  read_qp_num = [](ibv_cq_ex* cq) { return at(cq).qp_num; };
  read_src_qp = [](ibv_cq_ex* cq) { return at(cq).src_qp; };
  read_wc_flags = [](ibv_cq_ex* cq) { return at(cq).wc_flags; };
  if (with_timestamps) {
    read_vendor_err = [](ibv_cq_ex* cq) {
      return cq->status == IBV_WC_SUCCESS ? 0 : at(cq).vendor_err;
    };
    read_completion_ts = [](ibv_cq_ex* cq) {
      const ibv_wc& entry = at(cq);
      return std::uint64_t{entry.vendor_err} << 32U | std::uint64_t{entry.slid} << 16U |
             entry.pkey_index;
    };
  }
  stand_at(entries.data());
}

void CopiedEntries::stand_at(const ibv_wc* entry) {
  entry_ = entry;
  wr_id = entry->wr_id;
  status = entry->status;
}

ibv_wc CopiedEntries::copy_with_timestamp(ibv_cq_ex* cq) {
  ibv_wc copy{};
  copy.wr_id = cq->wr_id;
  copy.status = cq->status;
  copy.qp_num = ibv_wc_read_qp_num(cq);
  if (copy.status != IBV_WC_SUCCESS) {
    copy.vendor_err = ibv_wc_read_vendor_err(cq);
    return copy;
  }
  copy.opcode = ibv_wc_read_opcode(cq);
  copy.byte_len = ibv_wc_read_byte_len(cq);
  copy.imm_data = ibv_wc_read_imm_data(cq);
  copy.src_qp = ibv_wc_read_src_qp(cq);
  copy.wc_flags = ibv_wc_read_wc_flags(cq);
  const std::uint64_t ticks = ibv_wc_read_completion_ts(cq);
  copy.vendor_err = static_cast<std::uint32_t>(ticks >> 32U);
  copy.slid = static_cast<std::uint16_t>(ticks >> 16U);
  copy.pkey_index = static_cast<std::uint16_t>(ticks);
  return copy;
}

}  // namespace cqrt::detail
