// The subject `cqrt` of `rpc`.

#include <string>
#include <utility>
#include <vector>

#include "benchmarks/subjects/echo_server.h"
#include "benchmarks/subjects/with_endpoints.h"

namespace cqrt::bench {
namespace {

/// A message is held until its reply completes, when the next request may be there already. The
/// rest keeps the SRQ from running low even then.
unsigned buffers_for(EchoLoad load) { return 3 * load.in_flight() + 64; }

/// Sends each message back from the buffer that it arrived in.
class CqrtEcho final : public EchoServer {
 public:
  CqrtEcho(const Setup& setup, ibv_pd* pd, EchoLoad load)
      : replies_(buffers_for(load)), endpoints_(setup, pd) {
    // Each reply holds a message, so there can never be too few.
    for (Reply& reply : replies_) {
      reply.server = this;
      reply.next = std::exchange(spare_, &reply);
    }
    send_.sg_list = &buffer_;
    send_.num_sge = 1;
    send_.opcode = IBV_WR_SEND;
    send_.send_flags = IBV_SEND_INLINE;

    options_ = endpoints_.options(sizeof(Echo));
    options_.sends = EchoLoad::sends;
    options_.shared_receives = SharedReceives(
        endpoints_.device(), pd,
        {.buffers = buffers_for(load), .size = EchoLoad::buffer_size, .name = "bench"});
    options_.on_message = [this](const cqrt::Endpoint& from, Message message) {
      echo(from, std::move(message));
    };
  }

  ibv_qp* accept() override {
    return clients_.emplace_back(endpoints_.queues().open(options_)).qp();
  }
  void start() override {}

  void close(Sample& sample) override {
    const std::uint64_t entries = endpoints_.close(sample);
    std::uint64_t requests = 0;
    std::uint64_t post_calls = 0;
    for (const cqrt::Endpoint& client : clients_) {
      const EndpointStats stats = client.stats();
      requests += stats.messages;
      post_calls += stats.post_calls;
    }
    count_per_request(sample, requests, post_calls, entries);
  }

 private:
  struct Reply final : Operation {
    void on_complete(const ibv_wc& completion) override {
      // The close flushes a reply that has arrived but is not acknowledged yet. The clients count
      // those that have not arrived.
      const ibv_wc_status status = completion.status;
      if (status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR) [[unlikely]] {
        server->endpoints_.fail(std::string("a completion failed: ") + ibv_wc_status_str(status));
      }
      server->recycle(*this);
    }

    CqrtEcho* server = nullptr;
    Reply* next = nullptr;
    Message message;
  };

  void echo(const cqrt::Endpoint& client, Message&& message) {
    Reply& reply = *std::exchange(spare_, spare_->next);
    buffer_ = message.buffer();
    reply.message = std::move(message);
    if (const std::error_code error = client.post(reply, send_)) [[unlikely]] {
      endpoints_.fail("posting failed: " + error.message());
      recycle(reply);
    }
  }

  void recycle(Reply& reply) {
    const Message dropped = std::move(reply.message);
    reply.next = std::exchange(spare_, &reply);
  }

  AlignedVector<Reply> replies_;
  Reply* spare_ = nullptr;
  ibv_sge buffer_{};
  ibv_send_wr send_{};
  std::vector<cqrt::Endpoint> clients_;
  EndpointOptions options_;
  CqrtEndpoints endpoints_;
};

}  // namespace

std::unique_ptr<EchoServer> make_cqrt_echo(const Setup& setup, ibv_pd* pd, EchoLoad load) {
  return std::make_unique<CqrtEcho>(setup, pd, load);
}

}  // namespace cqrt::bench
