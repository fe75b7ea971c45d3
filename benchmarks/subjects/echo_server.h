#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "benchmarks/subjects/subject.h"
#include "benchmarks/workload/echo.h"

namespace cqrt::bench {

/// A subject of `rpc`: one thread that sends each message back to where it came from.
///
/// Thread: one owner. Lifetime: the PD must outlive it.
class EchoServer {
 public:
  EchoServer() = default;
  EchoServer(const EchoServer&) = delete;
  EchoServer& operator=(const EchoServer&) = delete;
  virtual ~EchoServer() = default;

  /// The QP for one more client, which the caller connects. Only before `start`.
  virtual ibv_qp* accept() = 0;
  virtual void start() = 0;
  /// Nothing is served afterwards. Adds the server's counts and failures to `sample`.
  virtual void close(Sample& sample) = 0;
};

std::unique_ptr<EchoServer> make_raw_echo(const Setup& setup, ibv_pd* pd, EchoLoad load);
std::unique_ptr<EchoServer> make_cqrt_echo(const Setup& setup, ibv_pd* pd, EchoLoad load);

}  // namespace cqrt::bench
