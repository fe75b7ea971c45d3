// deaf_client HOST:PORT COUNT: connects to blockd or rpc_server, and after a SIGUSR1 sends COUNT
// requests. It never posts a receive, so no reply can reach it.

#include <atomic>
#include <latch>

#include "examples/blockd/arguments.h"
#include "examples/blockd/protocol.h"
#include "tests/examples/dialer.h"

namespace blockd {
namespace {

struct Buffers {
  Request request;  ///< All zeros, to which blockd answers `malformed`.
};

cqrt::Task<> send_one(const cqrt::Endpoint& server, ibv_sge request, std::atomic<unsigned>& taken,
                      std::latch& done) {
  const ibv_wc sent = co_await cqrt::send(server, request);
  if (sent.status == IBV_WC_SUCCESS) ++taken;
  done.count_down();
}

void run(int argc, char** argv) {
  if (argc != 3) throw std::invalid_argument("name HOST:PORT and a count");
  const auto count = static_cast<std::ptrdiff_t>(parse_number("COUNT", argv[2], 1, 1'000'000));
  Dialer dialer(argv[1]);
  const Registered<Buffers> memory(dialer.pd(), /*access=*/0);
  const cqrt::Endpoint server = dialer.connect();
  report_and_wait("connected");

  std::atomic<unsigned> taken = 0;
  std::latch done(count);
  for (std::ptrdiff_t sent = 0; sent < count; ++sent) {
    cqrt::spawn(server.queue(), send_one(server, memory.buffer(memory->request), taken, done));
  }
  done.wait();
  while (true) report_and_wait("the server took " + std::to_string(taken) + " requests");
}

}  // namespace
}  // namespace blockd

int main(int argc, char** argv) { return blockd::run_program("deaf", blockd::run, argc, argv); }
