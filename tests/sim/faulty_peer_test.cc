// A peer that stalls or breaks the wire's protocol, which the test plays with the wire's own parts.

#include <sys/mman.h>

#include <cstring>
#include <random>

#include "sim/wire/link.h"
#include "sim/wire/qp_numbers.h"
#include "sim/wire/shared_memory.h"
#include "tests/sim/sim_rig.h"

namespace cqrt::testing {
namespace {

using namespace sim;

constexpr std::uint32_t region_start = 200'000;
constexpr std::uint32_t region_size = 100'000;

class FaultyPeer : public SimRig {
 protected:
  void SetUp() override {
    SimRig::SetUp();
    std::tie(a, b) = make_pair();
    numbers.claim_block();
    number = numbers.next_free(soft::Device(SoftOptions{}));
  }

  /// Whatever the test did, the context must still work.
  void TearDown() override {
    complete_one(a);
    SimRig::TearDown();
  }

  [[nodiscard]] Socket call() const {
    Socket socket;
    EXPECT_EQ(socket.connect(QpNumbers::name_of(QpNumbers::block_of(a.qp->qp_num))), 0);
    return socket;
  }

  [[nodiscard]] std::unique_ptr<Link> open_link() const {
    auto link = std::make_unique<Link>(call(), 0);
    link->call(0, *inbox);
    return link;
  }

  void expect_end(Link& link) const {
    await([&] { return !link.read_notes(*inbox); }, "the end of the link");
  }

  /// A QP whose peer is the test.
  End make_victim() {
    const End victim = make_end();
    bring_up(victim.qp, number);
    return victim;
  }

  /// The link on which the victims send.
  [[nodiscard]] std::unique_ptr<Link> accept_link() {
    EXPECT_TRUE(becomes_readable(numbers.listener(0).fd()));
    auto link = std::make_unique<Link>(numbers.listener(0).accept().value(), 0);
    EXPECT_TRUE(link->read_notes(*inbox));
    return link;
  }

  static AnswerPacket exchange(Link& link, const RequestPacket& request) {
    EXPECT_TRUE(link.out.has_room(footprint<RequestPacket>(request.size)));
    std::memset(link.out.append(request), 'x', request.size);
    // A part of a message gets no answer, but a packet for no QP does.
    link.out.append(RequestPacket{});
    link.flush(true);
    AnswerPacket first{};
    AnswerPacket answer{};
    do {
      await([&] { return link.in.fetch(), link.in.peek(answer) != nullptr; }, "an answer");
      link.in.pop(answer);
      if (answer.to != 0) first = answer;
    } while (answer.to != 0);
    return first;
  }

  [[nodiscard]] RequestPacket packet_for(const End& victim, ibv_wr_opcode opcode,
                                         const ibv_sge& range) const {
    RequestPacket packet{};
    packet.to = victim.qp->qp_num;
    packet.from = number;
    packet.opcode = opcode;
    packet.length = range.length;
    packet.size = payload_size(opcode, range.length, 0);
    packet.key = range.lkey;
    packet.address = range.addr;
    return packet;
  }

  End a;
  End b;
  QpNumbers numbers;
  std::uint32_t number = 0;
  std::unique_ptr<detail::OwnedFd> inbox = make_shared_file(sizeof(Inbox));
};

TEST_F(FaultyPeer, NoRequestTouchesMemoryOutsideItsRegion) {
  ASSERT_EQ(destroy(mr), 0);
  const ibv_mr* region = mr = make_mr(region_start, region_size, full_access);
  const auto link = open_link();
  std::mt19937 dice(16);
  unsigned refused = 0;
  for (unsigned round = 0; round < 600; ++round) {
    const End victim = make_victim();
    ASSERT_EQ(post_receive(victim.qp, 0, {local(region_start, region_size, region)}), 0);
    const auto opcode = static_cast<ibv_wr_opcode>(round % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
    const std::uint32_t length = is_atomic(opcode) ? 8 : region_size;
    RequestPacket packet =
        packet_for(victim, opcode, remote(region_start + region_size - length, length, region));
    if (!is_atomic(opcode) && dice() % 2 == 0) {
      exchange(*link, packet);
      packet.offset = longest_part;
    }
    const std::uint32_t odd = std::array<std::uint32_t, 4>{
        1, 8, 0x80000000, static_cast<std::uint32_t>(dice())}[dice() % 4];
    const std::array fields{&packet.length, &packet.length, &packet.offset, &packet.key};
    switch (const unsigned choice = dice() % 7) {
      case 4:
        packet.address += static_cast<std::int32_t>(odd);
        break;
      case 5:
        packet.opcode = odd % 12;
        break;
      case 6:
        packet.size = odd % longest_part;
        break;
      default:
        *fields.at(choice) += odd;
    }
    refused += exchange(*link, packet).answer == Answer::failed ? 1 : 0;
    ASSERT_EQ(destroy(victim.qp), 0);
  }
  EXPECT_GT(refused, 200U);
  EXPECT_EQ(memory.find_first_not_of('.'), region_start);
  EXPECT_LT(memory.find_last_not_of('.'), region_start + region_size);
  mr = make_mr(0, memory.size(), full_access);
}

TEST_F(FaultyPeer, AReceiveThatIsLeftHalfFilledIsFlushedFirst) {
  const End victim = make_victim();
  for (const int id : {1, 2}) ASSERT_EQ(post_receive(victim.qp, id, {local(0, large)}), 0);
  exchange(*open_link(), packet_for(victim, IBV_WR_SEND, local(0, large)));
  ASSERT_EQ(move_to(victim.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(flushed_ids_of(take(victim.cq, 2)), (Ids{1, 2}));
}

TEST_F(FaultyPeer, APacketThatIsTooLongEndsItsLink) {
  const auto link = open_link();
  RequestPacket packet{};
  packet.size = UINT32_MAX;
  link->out.append(packet);
  link->flush(true);
  expect_end(*link);
}

TEST_F(FaultyPeer, MemoryThatItCouldShrinkAndOtherBadNotesAreRefused) {
  const detail::OwnedFd unsealed(memfd_create("test", 0), "memfd_create");
  ASSERT_EQ(ftruncate(unsealed.get(), sizeof(LinkMemory)), 0);
  const auto rings = make_shared_file(sizeof(LinkMemory));
  const auto expect_refusal = [&](const Note& note, const std::vector<int>& fds) {
    Link link(call(), 0);
    ASSERT_EQ(link.socket().send(bytes_of(note), fds), 0);
    ASSERT_TRUE(becomes_readable(link.socket().fd()));
    Note reply;
    Socket::Fds ignored;
    EXPECT_EQ(link.socket().receive(room_of(reply), ignored), Socket::Arrival::end);
  };
  expect_refusal({}, {inbox->get(), unsealed.get()});
  expect_refusal({}, {inbox->get(), inbox->get()});
  expect_refusal({}, {});
  expect_refusal({.slot = Inbox::slots}, {inbox->get(), rings->get()});
  expect_refusal({.format = 0}, {inbox->get(), rings->get()});
}

TEST_F(FaultyPeer, AnAnswerThatWasNotAskedForFailsTheRequestAndWritesNothing) {
  End victim = make_victim();
  const auto link = accept_link();
  const std::vector<std::pair<ibv_wr_opcode, AnswerPacket>> cases{
      {IBV_WR_RDMA_READ, {9, 0, 0, 0, 0, Answer::data, 0}},
      {IBV_WR_RDMA_READ, {8, 0, 0, 0, 4, Answer::data, 0}},
      {IBV_WR_RDMA_READ, {8, 0, 1, 0, 0, Answer::data, 0}},
      {IBV_WR_RDMA_READ, {0, 0, 0, 0, 0, Answer::done, 0}},
      {IBV_WR_SEND, {8, 0, 0, 0, 0, Answer::data, 0}},
      {IBV_WR_SEND, {0, 0, 1, 0, 0, Answer::done, 0}},
      {IBV_WR_SEND, {0, 0, 0, 0, 0, Answer::failed, IBV_WC_SUCCESS}},
      {IBV_WR_SEND, {0, 0, 0, 0, 0, static_cast<Answer>(99), 0}}};
  for (auto [opcode, answer] : cases) {
    ASSERT_EQ(post(victim.qp, {{opcode, 1, {local(0, 8)}}}), 0);
    answer.to = victim.qp->qp_num;
    std::memset(link->out.append(answer), 'x', answer.size);
    link->flush(true);
    EXPECT_EQ(take(victim.cq, 1)[0].status, IBV_WC_BAD_RESP_ERR);
    victim = make_victim();
  }
  EXPECT_EQ(memory.find('x'), std::string::npos);
}

// A target is in this state when its program sees the receive complete.
TEST_F(FaultyPeer, AnAnswerThatIsPublishedButNotYetAnnouncedBeatsAChangeOfState) {
  End victim = make_victim();
  const auto link = accept_link();
  // In the first round, the wire's thread may find the answer as it reads the link's first note.
  for (int round = 0; round < 20; ++round) {
    ASSERT_EQ(post(victim.qp, {{IBV_WR_SEND, 1}}), 0);
    link->out.append(AnswerPacket{0, victim.qp->qp_num, 0, 0, 0, Answer::done, 0});
    link->publish();
    ASSERT_EQ(move_to(victim.qp, IBV_QPS_ERR), 0);
    ASSERT_EQ(take(victim.cq, 1)[0].status, IBV_WC_SUCCESS);
    victim = make_victim();
  }
}

}  // namespace
}  // namespace cqrt::testing
