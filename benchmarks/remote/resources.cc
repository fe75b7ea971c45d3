#include "benchmarks/remote/resources.h"

#include <cqrt/testing.h>

#include <cerrno>

#include "affinity/memory.h"

namespace cqrt::bench::remote {

Buffer::Buffer(ibv_context* context, std::size_t bytes, unsigned access,
               std::optional<unsigned> numa)
    : pages_(affinity::allocate_pages(bytes, numa)),
      pd_(testing::alloc_pd(context), testing::dealloc_pd),
      mr_(nullptr, testing::dereg_mr) {
  if (!pd_) fail("ibv_alloc_pd", errno);
  const std::string amount = std::to_string(bytes) + " bytes";
  if (!pages_) fail("allocating " + amount, ENOMEM, "lower --size or --qp");
  mr_.reset(testing::reg_mr(pd_.get(), data(), bytes, IBV_ACCESS_LOCAL_WRITE | access));
  if (!mr_) {
    const int error = errno;
    fail("ibv_reg_mr of " + amount, error, "raise `ulimit -l`, or lower --size or --qp");
  }
}

OwnedQp Buffer::create_qp(ibv_cq* cq, unsigned tx_depth, unsigned rx_depth,
                          unsigned inline_size) const {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = cq;
  attributes.qp_type = IBV_QPT_RC;
  attributes.cap = {.max_send_wr = tx_depth,
                    .max_recv_wr = rx_depth,
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = inline_size};
  OwnedQp qp(testing::create_qp(pd_.get(), &attributes), testing::destroy_qp);
  if (!qp) {
    const int error = errno;
    fail("ibv_create_qp", error, "lower --inline_size, --qp or the depths, or raise `ulimit -l`");
  }
  return qp;
}

}  // namespace cqrt::bench::remote
