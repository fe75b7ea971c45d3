// Coroutines pass a counter back and forth between two QPs, and add one at each hop.
//
//   ping_pong [DEVICE]    on the software device unless another is named

#include <cqrt/coroutine.h>
#include <cqrt/cqrt.h>
#include <cqrt/task.h>
#include <cqrt/testing.h>

#include <cstdint>
#include <exception>
#include <iostream>
#include <latch>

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

/// A number in registered memory.
struct Word {
  std::uint64_t& value;
  ibv_sge buffer;
};

cqrt::Task<> play(cqrt::Endpoint peer, Word in, Word out, Game& game) {
  cqrt::PendingReceive ball = cqrt::start_receive(peer, in.buffer);
  while (true) {
    const ibv_wc received = co_await ball;
    if (received.status != IBV_WC_SUCCESS) break;
    out.value = in.value + 1;
    if (out.value == hops) break;
    ball = cqrt::start_receive(peer, in.buffer);  // Before the send that the peer will answer.
    const ibv_wc sent = co_await cqrt::send(peer, out.buffer);
    if (sent.status != IBV_WC_SUCCESS) break;
  }
  game.end(out.value);
}

cqrt::Task<> serve(cqrt::Endpoint peer, ibv_sge buffer, Game& game) {
  const ibv_wc sent = co_await cqrt::send(peer, buffer);
  if (sent.status != IBV_WC_SUCCESS) game.end(0);
}

}  // namespace

int main(int argc, char** argv) try {
  cqrt::Runtime runtime;
  const cqrt::Device device = runtime.open(argc > 1 ? argv[1] : "soft");
  example::Loopback loopback(device.context(), device.port());
  Game game;

  // After all that the coroutines use, since its destructor is what ends those still waiting.
  const cqrt::OperationQueue queue(runtime, device, {.name = "ping-pong"});
  const auto [left, right] = loopback.connect(queue.queue().cq(), queue.queue().cq());
  const cqrt::Endpoint to_pong(queue, left, cqrt::testing::destroy_qp);
  const cqrt::Endpoint to_ping(queue, right, cqrt::testing::destroy_qp);

  const auto word = [&](unsigned at) { return Word{loopback.word(at), loopback.buffer(at)}; };
  cqrt::spawn(queue.queue(), play(to_pong, word(0), word(1), game));
  cqrt::spawn(queue.queue(), play(to_ping, word(2), word(3), game));
  cqrt::spawn(queue.queue(), serve(to_pong, loopback.buffer(4), game));
  game.over.wait();

  std::cout << "on " << device.name() << ", the counter is " << game.score << '\n';
  return game.score == hops ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "ping_pong: " << error.what() << '\n';
  return 1;
}
