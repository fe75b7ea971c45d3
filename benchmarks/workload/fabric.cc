#include "benchmarks/workload/fabric.h"

#include <cqrt/testing.h>

#include <stdexcept>
#include <string>
#include <system_error>

#include "benchmarks/cm/iwarp.h"
#include "benchmarks/cm/loopback.h"

namespace cqrt::bench {
namespace {

constexpr std::size_t bytes_per_connection = 2 * cache_line;
// Relaxed as in perftest. Nothing reads this memory, and a device may ignore the flag.
constexpr unsigned region_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING;

}  // namespace

void fail_call(const char* call, int error) {
  std::string text = std::string(call) + " failed";
  if (error == ENOMEM || error == EPERM) text += " (see ulimit -l and the device's limits)";
  if (error == EMFILE) text += " (see ulimit -n)";
  throw std::system_error(error, std::generic_category(), text);
}

Owned<ibv_mr> register_memory(ibv_pd* pd, std::span<std::byte> memory, unsigned access) {
  return own("ibv_reg_mr", testing::reg_mr(pd, memory.data(), memory.size(), access),
             testing::dereg_mr);
}

Fabric::Fabric(ibv_context* context, std::optional<unsigned> gid_index, std::size_t connections,
               std::optional<unsigned> port)
    : gid_index_(gid_index),
      port_(port),
      memory_(connections * bytes_per_connection),
      pd_(own("ibv_alloc_pd", testing::alloc_pd(context), testing::dealloc_pd)),
      region_(register_memory(pd_.get(), memory_, region_access)) {}

Fabric::~Fabric() = default;

std::pair<Endpoint, Endpoint> Fabric::connect(const End& first, const End& second) {
  const std::size_t connection = qps_.size() / 2;
  const std::pair ends{add_end(first, connection), add_end(second, connection)};
  join(ends.first.qp, ends.second.qp);
  return ends;
}

void Fabric::join(ibv_qp* first, ibv_qp* second) {
  ibv_context* const context = pd_->context;
  if (!is_iwarp(context)) return testing::connect(first, second, gid_index_, port_);
  const std::string device = ibv_get_device_name(context->device);
  if (gid_index_) {
    throw std::invalid_argument(device + " is an iWARP device, which connects by its IP address; " +
                                "leave --gid-index out");
  }
  if (!iwarp_) {
    iwarp_ =
        std::make_unique<IwarpLoopback>(port_ ? device + ':' + std::to_string(*port_) : device);
  }
  iwarp_->connect(first, second);
}

void Fabric::disconnect_all() {
  qps_.clear();
  iwarp_.reset();
}

Endpoint Fabric::add_end(const End& end, std::size_t connection) {
  const auto address =
      reinterpret_cast<std::uintptr_t>(&memory_.at(connection * bytes_per_connection));
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = end.cq;
  attributes.cap.max_send_wr = end.sends;
  attributes.cap.max_recv_wr = end.receives;
  attributes.cap.max_send_sge = attributes.cap.max_recv_sge = 1;
  attributes.qp_type = IBV_QPT_RC;
  qps_.push_back(
      own("ibv_create_qp", testing::create_qp(pd_.get(), &attributes), testing::destroy_qp));
  return {.qp = qps_.back().get(),
          .source = address,
          .target = address + cache_line,
          .lkey = region_->lkey,
          .rkey = region_->rkey};
}

}  // namespace cqrt::bench
