#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "benchmarks/workload/cache_aligned.h"

namespace cqrt::bench {

class IwarpLoopback;

/// Throws a std::system_error that names the call and, where a limit is the likely cause, that.
[[noreturn]] void fail_call(const char* call, int error);

/// Owns what a verbs call returned, or throws if that is null.
template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;
template <class T>
Owned<T> own(const char* call, T* object, int (*destroy)(T*)) {
  if (object == nullptr) fail_call(call, errno);
  return {object, destroy};
}

/// Registers `memory`, for as long as the result lives.
Owned<ibv_mr> register_memory(ibv_pd* pd, std::span<std::byte> memory, unsigned access);

/// One end of a connection, with a cache line of registered memory to send from and one to land in.
struct Endpoint {
  ibv_qp* qp = nullptr;
  std::uint64_t source = 0;
  std::uint64_t target = 0;
  std::uint32_t lkey = 0;
  std::uint32_t rkey = 0;
};

/// The daemon's side of a measurement: RC connections that loop back on one device.
///
/// Thread: one owner. Lifetime: disconnect before the CQs are destroyed.
class Fabric {
 public:
  struct End {
    ibv_cq* cq = nullptr;
    unsigned sends = 1;
    unsigned receives = 1;
  };

  /// Registers the memory for up to `connections` at a time.
  Fabric(ibv_context* context, std::optional<unsigned> gid_index, std::size_t connections,
         std::optional<unsigned> port = {});
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  /// The first message must come from `first`, as iWARP demands.
  std::pair<Endpoint, Endpoint> connect(const End& first, const End& second);
  /// For RDMA writes, which raise no completion at the far end.
  Endpoint connect_writer(ibv_cq* cq, unsigned depth) { return connect({cq, depth}, {cq}).first; }

  /// For QPs that others create, on `pd()`. They must be destroyed before `disconnect_all`.
  void join(ibv_qp* first, ibv_qp* second);
  /// An end that is not connected yet, with the memory of the connection with that index.
  Endpoint add_end(const End& end, std::size_t connection);
  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }

  void disconnect_all();

 private:
  std::optional<unsigned> gid_index_;
  std::optional<unsigned> port_;
  AlignedVector<std::byte> memory_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> region_;
  std::unique_ptr<IwarpLoopback> iwarp_;  // Only while there are connections on iWARP.
  std::vector<Owned<ibv_qp>> qps_;
};

}  // namespace cqrt::bench
