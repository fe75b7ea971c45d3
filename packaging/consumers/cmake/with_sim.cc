// A test that links the drop-in libraries has sim0, with no launcher.

#include <cqrt/sim.h>
#include <rdma/rdma_cma.h>

#include <iostream>

int main() {
  ibv_context** const devices = rdma_get_devices(nullptr);
  if (devices == nullptr) return 1;
  std::cout << "device " << ibv_get_device_name((*devices)->device) << '\n';
  rdma_free_devices(devices);
}
