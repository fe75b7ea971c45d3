#include "runtime/device/cq_maker.h"

#include <cerrno>
#include <cstdint>

#include "runtime/device/status.h"

namespace cqrt::detail {
namespace {

/// Those that an Entry has. mlx4 gives no timestamps beside the other standard ones.
constexpr std::uint64_t entry_fields =
    IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP;

bool is_refusal_of_a_feature(int error) {
  return error == EOPNOTSUPP || error == ENOSYS || error == EINVAL;
}

}  // namespace

int CqMaker::create(int size, ibv_comp_channel* channel, unsigned vector, CqFeatures& features,
                    ibv_cq*& cq) const {
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = static_cast<std::uint32_t>(size);
  attributes.channel = channel;
  attributes.comp_vector = vector;
  CqFeatures tried = provider_.extended_poll == ExtendedPoll::unusable ? CqFeatures{} : features;
  while (true) {
    CqFeatures got = tried;
    const int error = create_with(attributes, got, cq);
    if (error == 0) features = got;
    if (!is_refusal_of_a_feature(error) || (!tried.in_place && !tried.timestamps)) return error;
    (tried.timestamps ? tried.timestamps : tried.in_place) = false;
  }
}

int CqMaker::create_with(ibv_cq_init_attr_ex attributes, CqFeatures& features, ibv_cq*& cq) const {
  const Verbs& verbs = Verbs::of(context_);
  const bool extended = features.in_place || features.timestamps;
  if (!extended && !hook_) {
    return verbs.create_cq(context_, static_cast<int>(attributes.cqe), nullptr, attributes.channel,
                           static_cast<int>(attributes.comp_vector), cq);
  }
  attributes.wc_flags = extended ? entry_fields : std::uint64_t{IBV_WC_STANDARD_FLAGS};
  if (features.timestamps) attributes.wc_flags |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  if (features.in_place && provider_.extended_poll == ExtendedPoll::single_threaded) {
    attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    attributes.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
  }

  const ibv_cq_init_attr_ex asked = attributes;
  ibv_cq_ex* made = nullptr;
  errno = 0;
  const int error = hook_ ? from_pointer(hook_(context_, attributes), made)
                          : verbs.create_cq_ex(context_, attributes, made);
  if (error != 0) return error;
  cq = ibv_cq_ex_to_cq(made);
  if (cq->context != context_ || cq->channel != asked.channel ||
      std::cmp_less(cq->cqe, asked.cqe)) {
    Verbs::of(cq->context).destroy_cq(cq);
    return EBADF;
  }
  // The host may have left out what cqrt needs, and then its entries are copied.
  const bool readable = made->read_byte_len != nullptr && made->read_imm_data != nullptr &&
                        made->read_qp_num != nullptr && made->read_src_qp != nullptr;
  const bool flags_kept = (attributes.comp_mask & asked.comp_mask) == asked.comp_mask &&
                          (attributes.flags & asked.flags) == asked.flags;
  features.in_place = features.in_place && readable && flags_kept;
  features.timestamps = features.timestamps && readable && made->read_completion_ts != nullptr;
  return 0;
}

}  // namespace cqrt::detail
