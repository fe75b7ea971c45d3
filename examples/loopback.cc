#include "examples/loopback.h"

#include <cqrt/testing.h>

#include "examples/checked.h"

namespace example {

namespace verbs = cqrt::testing;

Loopback::Loopback(ibv_context* context, std::optional<unsigned> port)
    : port_(port),
      pd_(checked(verbs::alloc_pd(context), "ibv_alloc_pd"), verbs::dealloc_pd),
      region_(checked(verbs::reg_mr(pd_.get(), words_.data(), sizeof(words_),
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                        IBV_ACCESS_REMOTE_WRITE),
                      "ibv_reg_mr"),
              verbs::dereg_mr) {}

std::pair<ibv_qp*, ibv_qp*> Loopback::connect(ibv_cq* first, ibv_cq* second) const {
  using OwnedQp = std::unique_ptr<ibv_qp, int (*)(ibv_qp*)>;
  OwnedQp one(create_qp(first), verbs::destroy_qp);
  OwnedQp other(create_qp(second), verbs::destroy_qp);
  verbs::connect(one.get(), other.get(), /*gid_index=*/{}, port_);
  return {one.release(), other.release()};
}

ibv_sge Loopback::buffer(std::size_t index) const {
  return {reinterpret_cast<std::uintptr_t>(&words_.at(index)), sizeof(std::uint64_t),
          region_->lkey};
}

ibv_qp* Loopback::create_qp(ibv_cq* cq) const {
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = cq;
  attributes.cap = {requests, requests, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  return checked(verbs::create_qp(pd_.get(), &attributes), "ibv_create_qp");
}

}  // namespace example
