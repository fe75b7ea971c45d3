#pragma once

#include <cqrt/connections.h>

#include <cstdint>
#include <vector>

#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// A Stream on one of cqrt's endpoints, where each write is reposted by an Operation or a coroutine
/// of its own.
///
/// Lifetime: the endpoint must have closed before the stream is destroyed.
class RequestStream final : public Flow {
 public:
  enum class Style { callbacks, coroutines };

  RequestStream(unsigned depth, Style style) : Flow(depth), style_(style) {}

  /// After `attach`, which gives the memory. The first writes are posted in the endpoint's queue.
  void start(cqrt::Endpoint target);

  /// Never called, since cqrt gives each completion to its request.
  void handle(Completions /*completions*/) override {}

 private:
  class Write final : public Operation {
   public:
    Write(RequestStream& stream, std::uint64_t number) : stream_(&stream), number_(number) {}
    void post();

   private:
    void on_complete(const ibv_wc& completion) override;

    RequestStream* stream_;
    std::uint64_t number_;
  };

  Task<> keep_writing(std::uint64_t number);
  bool settle(std::uint64_t& number, const ibv_wc& completion);

  Style style_;
  cqrt::Endpoint target_;
  ibv_send_wr request_{};
  AlignedVector<Write> writes_;
};

}  // namespace cqrt::bench
