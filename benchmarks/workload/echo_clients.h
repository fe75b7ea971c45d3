#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "benchmarks/measure/clock.h"
#include "benchmarks/measure/result.h"
#include "benchmarks/workload/bare_srq.h"
#include "benchmarks/workload/echo.h"
#include "benchmarks/workload/sequence_check.h"

namespace cqrt::bench {

/// The load of `rpc`. Each client sends its whole window as one list, and sends the next when all
/// of it has been answered. That is the least work that a request can take, and it gives every
/// server the same bursts, however fast that server is.
///
/// Thread: one owner, on which all the clients run. Lifetime: the PD must outlive it.
class EchoClients {
 public:
  EchoClients(ibv_pd* pd, EchoLoad load);
  EchoClients(const EchoClients&) = delete;
  EchoClients& operator=(const EchoClients&) = delete;

  /// The QP of the next client, to be connected before `start`.
  ibv_qp* add();
  void start();
  void run_for(Duration length);
  /// Sends no more, and waits for the replies until none has come for `patience`.
  void drain(Duration patience);

  [[nodiscard]] std::uint64_t replies() const { return replies_; }
  /// The time spent waiting because no reply was there.
  [[nodiscard]] Duration idle() const { return idle_; }
  /// After `drain`.
  [[nodiscard]] Faults faults() const;

 private:
  struct Client {
    ibv_qp* qp = nullptr;
    std::uint64_t next_number = 0;
    std::uint32_t qp_number = 0;
    std::uint16_t awaited = 0;  ///< Replies.
    std::uint16_t room = EchoLoad::sends;
    std::uint16_t unsignalled = 0;
  };

  void take_turn();
  void take_reply(const ibv_wc& completion);
  void send_if_ready(Client& client);
  void fail(const std::string& text);

  const unsigned window_;
  const unsigned window_bits_;
  bool stopped_ = false;
  std::uint64_t requests_ = 0;
  std::uint64_t replies_ = 0;
  Duration idle_{};
  Faults faults_;
  SequenceCheck check_;
  AlignedVector<Client> clients_;
  AlignedVector<ibv_wc> batch_;
  // One list serves every client, since the device copies inline data as it is posted.
  std::array<Echo, EchoLoad::largest_window> payloads_{};
  std::array<ibv_sge, EchoLoad::largest_window> buffers_{};
  std::array<ibv_send_wr, EchoLoad::largest_window> list_{};

  ibv_pd* pd_;
  BareSrq receives_;
  Owned<ibv_cq> cq_;
  std::vector<Owned<ibv_qp>> qps_;
};

}  // namespace cqrt::bench
