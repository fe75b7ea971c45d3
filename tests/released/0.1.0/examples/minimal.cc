// The smallest whole program. It runs on the software device, so it needs no adapter.

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>

#include <iostream>
#include <latch>

int main() {
  cqrt::Runtime runtime;
  const cqrt::Device device = runtime.open("soft");

  std::latch outstanding(3);
  const auto handler = [&](cqrt::Batch batch) {
    for (const ibv_wc& wc : batch) {
      std::cout << "request " << wc.wr_id << ": " << ibv_wc_status_str(wc.status) << '\n';
      outstanding.count_down();
    }
  };
  const cqrt::Queue queue = runtime.create_queue(device, {.on_completions = handler});

  // A daemon gives queue.cq() to its QPs. Here the device completes three requests by itself.
  const cqrt::testing::SoftDevice adapter(device.context());
  for (ibv_wc wc{}; ++wc.wr_id <= 3;) adapter.complete(queue.cq(), wc);
  outstanding.wait();
}
