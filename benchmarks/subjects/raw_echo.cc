// The subject `raw` of `rpc`: the server that an expert would write by hand.

#include <cqrt/testing.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "benchmarks/measure/threads.h"
#include "benchmarks/subjects/bare_verbs.h"
#include "benchmarks/subjects/echo_server.h"
#include "benchmarks/workload/bare_srq.h"

namespace cqrt::bench {
namespace {

/// Busy-polls one CQ. After each batch it posts one chain for each QP that has replies and room for
/// them. Replies go inline, so a buffer is free once its reply is posted, and only the send queue's
/// slots need a signal now and then.
class RawEcho final : public EchoServer {
 public:
  RawEcho(const Setup& setup, ibv_pd* pd, EchoLoad load)
      : setup_(setup),
        pd_(pd),
        connections_(2 * std::size_t{std::bit_ceil(load.clients)}),
        place_mask_(connections_.size() - 1),
        requests_(load.fewest_buffers()),
        receives_(pd, load.fewest_buffers(), EchoLoad::buffer_size),
        cq_(create_cq(setup, 0, load.cq_depth(load.fewest_buffers()))) {
    for (unsigned place = 0; place < EchoLoad::sends; ++place) {
      ibv_send_wr& reply = chain_[place];
      reply.next = &reply + 1;
      reply.sg_list = &buffers_[place];
      reply.num_sge = 1;
      reply.opcode = IBV_WR_SEND;
      reply.send_flags = IBV_SEND_INLINE;
    }
  }

  ibv_qp* accept() override {
    ibv_qp_init_attr attributes = EchoLoad::qp_attributes(cq_.get(), receives_.get());
    qps_.push_back(own("ibv_create_qp", testing::create_qp(pd_, &attributes), testing::destroy_qp));
    ibv_qp* const qp = qps_.back().get();
    std::size_t place = qp->qp_num & place_mask_;
    while (connections_[place].qp != nullptr) place = (place + stride) & place_mask_;
    connections_[place] = {.qp = qp, .qp_number = qp->qp_num};
    return qp;
  }

  void start() override {
    threads_.start(setup_.cpus.front(), [this] { run(); });
    threads_.wait_until_running();
  }

  void close(Sample& sample) override {
    threads_.stop();
    count_failure(sample, threads_.failure());
    count_per_request(sample, replies_, post_calls_, entries_);
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;
  /// Between the places that a lookup tries. QP numbers come in runs, which this jumps out of.
  static constexpr std::size_t stride = 0x9E3779B1;

  /// A request that waits for its reply to be posted, at the index of its buffer.
  struct Request {
    std::uint32_t next;
    std::uint32_t length;
  };

  struct Connection {
    ibv_qp* qp = nullptr;
    std::uint32_t qp_number = 0;
    std::uint32_t first = none;  ///< Of its requests.
    std::uint32_t last = none;
    std::uint16_t room = EchoLoad::sends;
    std::uint16_t unsignalled = 0;
    bool listed = false;  ///< Among those that this batch has touched.
  };

  Connection& connection_of(std::uint32_t qp_number) {
    std::size_t place = qp_number & place_mask_;
    while (connections_[place].qp_number != qp_number) [[unlikely]] {
        if (connections_[place].qp == nullptr) throw std::runtime_error("an entry has no known QP");
        place = (place + stride) & place_mask_;
      }
    return connections_[place];
  }

  void run() {
    AlignedVector<ibv_wc> batch(setup_.config.budget);
    std::vector<Connection*> touched(batch.size());
    while (!threads_.stopping()) {
      const Completions completions = poll(cq_.get(), batch);
      entries_ += completions.size();
      std::size_t count = 0;
      for (const ibv_wc& completion : completions) {
        Connection& connection = take(completion);
        if (!std::exchange(connection.listed, true)) touched[count++] = &connection;
      }
      for (Connection* connection : std::span(touched).first(count)) {
        connection->listed = false;
        reply(*connection);
      }
    }
  }

  Connection& take(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      throw std::runtime_error(std::string("a completion failed: ") +
                               ibv_wc_status_str(completion.status));
    }
    Connection& connection = connection_of(completion.qp_num);
    if (completion.opcode == IBV_WC_SEND) {
      connection.room += completion.wr_id;
      return connection;
    }
    const auto index = static_cast<std::uint32_t>(completion.wr_id);
    requests_[index] = {.next = none, .length = completion.byte_len};
    (connection.first == none ? connection.first : requests_[connection.last].next) = index;
    connection.last = index;
    return connection;
  }

  /// What does not fit waits for the next signal. One is always due, since fewer sends are ever
  /// left unsignalled than the queue holds.
  void reply(Connection& connection) {
    const std::uint32_t first = connection.first;
    const unsigned room = connection.room;
    unsigned count = 0;
    std::uint32_t rest = first;
    for (; rest != none && count < room; rest = requests_[rest].next, ++count) {
      buffers_[count].addr = reinterpret_cast<std::uintptr_t>(receives_.buffer(rest));
      buffers_[count].length = requests_[rest].length;
    }
    if (count == 0) return;
    connection.first = rest;
    connection.room -= count;
    connection.unsignalled += count;

    ibv_send_wr& last = chain_[count - 1];
    last.next = nullptr;
    if (connection.unsignalled >= EchoLoad::signal_interval) {
      last.wr_id = std::exchange(connection.unsignalled, 0);  // The slots that it frees.
      last.send_flags |= IBV_SEND_SIGNALED;
    }
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(connection.qp, chain_.data(), &refused)) [[unlikely]] {
      fail_call("ibv_post_send", std::abs(error));
    }
    last.next = &last + 1;
    last.send_flags = IBV_SEND_INLINE;
    ++post_calls_;
    replies_ += count;

    for (std::uint32_t sent = first; sent != rest; sent = requests_[sent].next) {
      receives_.give_back(sent);
    }
  }

  Setup setup_;
  ibv_pd* pd_;
  AlignedVector<Connection> connections_;  // Open addressing by QP number, at most half full.
  std::size_t place_mask_;
  AlignedVector<Request> requests_;
  std::array<ibv_send_wr, EchoLoad::sends> chain_{};  // Linked once.
  std::array<ibv_sge, EchoLoad::sends> buffers_{};
  std::uint64_t replies_ = 0;
  std::uint64_t post_calls_ = 0;
  std::uint64_t entries_ = 0;
  BareSrq receives_;
  Owned<ibv_cq> cq_;
  std::vector<Owned<ibv_qp>> qps_;
  ThreadGroup threads_;
};

}  // namespace

std::unique_ptr<EchoServer> make_raw_echo(const Setup& setup, ibv_pd* pd, EchoLoad load) {
  return std::make_unique<RawEcho>(setup, pd, load);
}

}  // namespace cqrt::bench
