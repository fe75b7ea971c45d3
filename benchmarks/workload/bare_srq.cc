#include "benchmarks/workload/bare_srq.h"

#include <cqrt/testing.h>

#include <cstdlib>

namespace cqrt::bench {
namespace {

Owned<ibv_srq> create_srq(ibv_pd* pd, unsigned buffers) {
  ibv_srq_init_attr attributes{};
  attributes.attr.max_wr = buffers;
  attributes.attr.max_sge = 1;
  return own("ibv_create_srq", testing::create_srq(pd, &attributes), testing::destroy_srq);
}

}  // namespace

BareSrq::BareSrq(ibv_pd* pd, unsigned buffers, unsigned size)
    : size_(size),
      memory_(buffers * size_),
      region_(register_memory(pd, memory_, IBV_ACCESS_LOCAL_WRITE)),
      srq_(create_srq(pd, buffers)) {
  for (unsigned place = 0; place < list_length; ++place) {
    buffers_[place] = {.addr = 0, .length = size, .lkey = region_->lkey};
    list_[place].sg_list = &buffers_[place];
    list_[place].num_sge = 1;
    if (place > 0) list_[place - 1].next = &list_[place];
  }
  for (std::uint32_t index = 0; index < buffers; ++index) give_back(index);
}

void BareSrq::post_list() {
  listed_ = 0;
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_srq_recv(srq_.get(), list_.data(), &refused); error != 0) {
    fail_call("ibv_post_srq_recv", std::abs(error));
  }
}

}  // namespace cqrt::bench
