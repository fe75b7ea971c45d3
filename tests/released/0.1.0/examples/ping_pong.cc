// Coroutines pass a counter back and forth between two QPs, and add one at each hop.
//
//   ping_pong [DEVICE]    on the software device unless another is named

#include <cqrt/coroutine.h>
#include <cqrt/cqrt.h>
#include <cqrt/testing.h>

#include <cstdint>
#include <exception>
#include <iostream>
#include <latch>

#include "examples/detached.h"
#include "examples/loopback.h"

namespace {

constexpr std::uint64_t hops = 200;

/// The first coroutine to leave it gives the score. They all run in one queue, one at a time.
struct Game {
  void end(std::uint64_t ball) {
    if (!over.try_wait()) {
      score = ball;
      over.count_down();
    }
  }

  std::uint64_t score = 0;
  std::latch over{1};
};

example::Detached play(cqrt::Endpoint peer, ibv_sge buffer, std::uint64_t& ball, Game& game) {
  while (true) {
    const ibv_wc received = co_await cqrt::receive(peer, buffer);
    if (received.status != IBV_WC_SUCCESS || ++ball == hops) break;
    const ibv_wc sent = co_await cqrt::send(peer, buffer);
    if (sent.status != IBV_WC_SUCCESS) break;
  }
  game.end(ball);
}

example::Detached serve(cqrt::Endpoint peer, ibv_sge buffer, Game& game) {
  const ibv_wc sent = co_await cqrt::send(peer, buffer);
  if (sent.status != IBV_WC_SUCCESS) game.end(0);
}

}  // namespace

int main(int argc, char** argv) try {
  cqrt::Runtime runtime;
  const cqrt::Device device = runtime.open(argc > 1 ? argv[1] : "soft");
  example::Loopback loopback(device.context());
  Game game;

  // After all that the coroutines use, since its destructor is what ends those still waiting.
  const cqrt::OperationQueue queue(runtime, device, {.name = "ping-pong"});
  const auto [left, right] = loopback.connect(queue.queue().cq(), queue.queue().cq());
  const cqrt::Endpoint to_pong(queue, left, cqrt::testing::destroy_qp);
  const cqrt::Endpoint to_ping(queue, right, cqrt::testing::destroy_qp);

  queue.queue().post([=, &loopback, &game] {
    // Two players a side, so that one has a receive posted while the other waits for its send.
    for (unsigned word = 0; word < 4; ++word) {
      play(word < 2 ? to_pong : to_ping, loopback.buffer(word), loopback.word(word), game);
    }
    serve(to_pong, loopback.buffer(4), game);
  });
  game.over.wait();

  std::cout << "on " << device.name() << ", the counter is " << game.score << '\n';
  return game.score == hops ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "ping_pong: " << error.what() << '\n';
  return 1;
}
