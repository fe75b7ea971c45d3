// A test that links the drop-in libraries has sim0 and its own calls, with no launcher.

#include <cqrt/sim.h>
#include <rdma/rdma_cma.h>

#include <iostream>

int main() {
  rdma_addrinfo* address = nullptr;
  if (rdma_getaddrinfo("127.0.0.1", "7000", nullptr, &address) != 0) return 1;
  ibv_qp_init_attr attributes{};
  attributes.qp_type = IBV_QPT_RC;
  attributes.cap.max_send_wr = attributes.cap.max_recv_wr = 1;
  rdma_cm_id* id = nullptr;
  if (rdma_create_ep(&id, address, nullptr, &attributes) != 0) return 1;
  cqrt_sim_hold(id->qp);
  cqrt_sim_resume(id->qp);
  std::cout << "device " << ibv_get_device_name(id->verbs->device) << '\n';
  rdma_destroy_ep(id);
  rdma_freeaddrinfo(address);
}
