// blockd_crowd HOST:PORT FIRST COUNT: connects COUNT clients to blockd. After a SIGUSR1 each writes
// fresh data to its own block and reads it back, again and again. After a second one each does so
// once more, and they stay connected. A client that fails ends the process.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <latch>

#include "examples/blockd/arguments.h"
#include "examples/blockd/protocol.h"
#include "tests/examples/dialer.h"

namespace blockd {
namespace {

constexpr std::uint32_t block_size = 2048;  // More than one packet.
constexpr unsigned access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

struct Buffers {
  Request request;
  Reply reply;
  std::array<std::uint64_t, block_size / sizeof(std::uint64_t)> data;
};

struct Member {
  Member(Dialer& dialer, std::uint64_t own_block)
      : block(own_block), memory(dialer.pd(), access), daemon(dialer.connect()) {}

  void require(bool holds, const std::string& otherwise) const {
    if (holds) return;
    std::cerr << "FAILED: the client of block " << block << ": " << otherwise << '\n';
    std::_Exit(1);
  }

  std::uint64_t block;
  Registered<Buffers> memory;
  cqrt::Endpoint daemon;
};

struct Progress {
  std::latch served;
  std::latch finished;
  std::atomic<bool> finish = false;
};

cqrt::Task<> ask(const Member& member, Command command) {
  const Registered<Buffers>& memory = member.memory;
  const std::uint64_t tag = memory->request.tag + 1;
  memory->request = {tag,
                     command,
                     block_size,
                     member.block * block_size,
                     memory.buffer(memory->data).addr,
                     memory.rkey()};
  const cqrt::PendingReceive reply =
      cqrt::start_receive(member.daemon, memory.buffer(memory->reply));
  const ibv_wc sent = co_await cqrt::send(member.daemon, memory.buffer(memory->request));
  member.require(sent.status == IBV_WC_SUCCESS, ibv_wc_status_str(sent.status));
  const ibv_wc received = co_await reply;
  member.require(received.status == IBV_WC_SUCCESS, ibv_wc_status_str(received.status));
  member.require(memory->reply.tag == tag && memory->reply.status == Status::ok, "a wrong reply");
}

cqrt::Task<> work(const Member& member, Progress& progress) {
  auto& data = member.memory->data;
  bool last = false;
  for (std::uint64_t round = 1; !last; ++round) {
    last = progress.finish;
    const std::uint64_t pattern = member.block << 32U | round;
    data.fill(pattern);
    co_await ask(member, Command::write);
    data.fill(0);
    co_await ask(member, Command::read);
    member.require(std::ranges::count(data, pattern) == std::ssize(data), "wrong data");
    if (round == 1) progress.served.count_down();
  }
  progress.finished.count_down();
}

void run(int argc, char** argv) {
  if (argc != 4) throw std::invalid_argument("name HOST:PORT, the first block and a count");
  const std::uint64_t first = parse_number("FIRST", argv[2], 0, 1'000'000);
  const auto count = static_cast<std::ptrdiff_t>(parse_number("COUNT", argv[3], 1, 1000));
  Dialer dialer(argv[1]);
  std::deque<Member> members;
  while (std::ssize(members) < count) members.emplace_back(dialer, first + members.size());
  report_and_wait("connected");

  Progress progress{std::latch(count), std::latch(count)};
  for (const Member& member : members) cqrt::spawn(member.daemon.queue(), work(member, progress));
  progress.served.wait();
  report_and_wait("all were served");
  progress.finish = true;
  progress.finished.wait();
  while (true) report_and_wait("all have finished");
}

}  // namespace
}  // namespace blockd

int main(int argc, char** argv) { return blockd::run_program("crowd", blockd::run, argc, argv); }
