#include "benchmarks/scenarios/scenario.h"

namespace cqrt::bench {

// Each measurement builds its subject and connections anew, and warms up for a tenth of its length,
// at most 0.1 s. These are the subjects whose names do not say all:
//
//   cqrt       No workers. In `wait` each thread calls `queue.wait`, in `crowded` the case says who
//              handles the completions, and in `rpc` it is a server on SharedQueues.
//   cqrt-pool  One worker, or in `forkjoin` as many as the case says.
//   cqrt-ops   An endpoint, where each write is an Operation that posts itself again.
//   cqrt-coro  The same with a coroutine for each write.
//   cqrt-srq   Endpoints with 64 sends, whose messages arrive in one SharedReceives.
//   cqrt-own   Endpoints with 64 sends, and 16 receives of 64 bytes of their own.
//
// In `slow`, the case says who runs the handler. `cqrt-timed` has slow_limit on, and `cqrt` off.
// In `pool`, the handler spins for `work` on each completion, and `each` is work=0 with a call of
// ibv_post_send for each write.
const std::vector<Scenario>& all_scenarios() {
  using Kind = Parameter::Kind;
  constexpr std::uint64_t millisecond = 1'000'000;
  const Parameter queues{"queues", Kind::queues, 1, 1'000'000};
  // clang-format off
  static const std::vector<Scenario> scenarios = {
      {"rate", "messages a second on one queue", figure::mpps,
       {"depth", Kind::count, 1, 4096}, {"depth=1", "depth=128"},
       {"cqrt", "raw", "manpage"}, measure_rate},
      {"entries", "messages a second on one queue, read in place", figure::mpps,
       {"depth", Kind::count, 1, 4096}, {"depth=1", "depth=128"},
       {"cqrt-entries", "raw-entries"}, measure_entries},
      {"acks", "what batching acks saves, in a 1-byte ping-pong", figure::mpps,
       {"batch", Kind::count, 1, 4096}, {"batch=1", "batch=64"},
       {"cqrt-event"}, measure_acks},
      {"pool", "the cost of running handlers on a worker", figure::mpps,
       {"work", Kind::time, 0, 10 * millisecond}, {"work=0", "work=5us", "each"},
       {"cqrt-pool", "task-per-completion", "raw"}, measure_pool},
      {"slow", "what it costs a saturated queue to have slow_limit on", figure::mpps,
       {"", Kind::word}, {"core", "pool"},
       {"cqrt-timed", "cqrt"}, measure_slow},
      {"latency", "latency and CPU, open loop, with random gaps of that mean", figure::p50_us,
       {"gap", Kind::time, 1000, 1000 * millisecond}, {"gap=10us", "gap=100us", "gap=5ms"},
       {"cqrt", "cqrt-event", "cqrt-busy", "cqrt-pool", "raw", "manpage"}, measure_latency},
      {"idle", "CPU with no traffic", figure::cpu_percent,
       queues, {"queues=1000"},
       {"cqrt", "cqrt-pool", "raw"}, measure_idle},
      {"queues", "rate with 16 queues active at a time, out of many", figure::mpps,
       {"total", Kind::queues, 16, 1'000'000}, {"total=16", "total=10000"},
       {"cqrt", "cqrt-pool", "manpage", "sweep", "thread-per-cq"}, measure_queues},
      {"fair", "latency of a cold queue next to a saturated one", figure::p99_us,
       {"", Kind::word}, {"alone", "beside-hot"},
       {"cqrt-busy", "cqrt-pool", "manpage"}, measure_fair},
      {"wait", "latency to wake the thread that waits on one queue", figure::p50_us,
       {"waiters", Kind::queues, 1, 100'000}, {"waiters=1", "waiters=1000"},
       {"cqrt", "cqrt-direct", "thread-per-cq"}, measure_wait},
      {"cores", "rate with a saturated queue on each of n cores", figure::mpps,
       {"n", Kind::cores, 1, 8192}, {"n=1", "n=2"},
       {"cqrt", "raw"}, measure_cores},
      {"skew", "rate of 8 saturated queues on two cores, and how soon it is reached", figure::mpps,
       {"", Kind::word}, {"one-core", "even"},
       {"cqrt-movable", "cqrt", "placed"}, measure_skew},
      {"forkjoin", "1 MiB chunks a second, each checksummed by all of a pool's workers",
       figure::mpps,
       {"workers", Kind::count, 1, 256}, {"workers=1", "workers=2"},
       {"cqrt-pool"}, measure_forkjoin},
      {"crowded", "round trips a CPU second, with a core and its partner on one CPU",
       figure::trips_per_cpu_second,
       {"", Kind::word}, {"worker", "waiter"},
       {"cqrt", "cqrt-event"}, measure_crowded},
      {"ops", "requests a second, each with a callback or a coroutine of its own", figure::mpps,
       {"depth", Kind::count, 1, 4096}, {"depth=1", "depth=128"},
       {"cqrt-ops", "cqrt-coro", "raw-each", "raw"}, measure_ops},
      {"rpc", "requests a second that one core echoes, through shared CQs and an SRQ",
       figure::mpps,
       {"clients", Kind::queues, 1, 100'000}, {"clients=16", "clients=4000"},
       {"cqrt", "raw"}, measure_rpc},
      {"churn", "queues opened, used and closed a second", figure::queues_per_second,
       queues, {"queues=1000"},
       {"cqrt"}, measure_churn},
      {"memory", "cqrt's own bytes for an idle queue, and the time to open one",
       figure::open_us_per_queue,
       queues, {"queues=10000", "queues=100000"},
       {"cqrt", "cqrt-pool"}, measure_memory},
      {"endpoints", "cqrt's own bytes for an idle endpoint, and the time to open and close one",
       figure::open_us_per_endpoint,
       {"endpoints", Kind::queues, 2, 1'000'000}, {"endpoints=5000", "endpoints=50000"},
       {"cqrt-srq", "cqrt-own"}, measure_endpoints},
  };
  // clang-format on
  return scenarios;
}

}  // namespace cqrt::bench
