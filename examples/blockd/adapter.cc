#include "examples/blockd/adapter.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "examples/blockd/log.h"
#include "examples/blockd/protocol.h"

namespace blockd {
namespace {

constexpr int shared_receives = 256 * max_depth;

}  // namespace

Adapter::Adapter(cqrt::Runtime& runtime, ibv_context* context)
    // Nothing else here reads the context's events, which tell of a failed QP or a low SRQ.
    : device_(runtime.attach(context, {.read_events = true})),
      queues_(runtime, device_, {.name = device_.name(), .may_block = true}) {
  // On iWARP a message that finds no receive ends its connection, so a client that flooded an SRQ
  // would end those of the others. With a shared PD it could also write to their data buffers.
  if (!is_iwarp()) share_receives();
  log("the clients of " + device_.name() +
      (receives_ ? " share an SRQ" : " have receives of their own"));
}

void Adapter::share_receives() try {
  ibv_device_attr limits{};
  if (const int error = ibv_query_device(device_.context(), &limits); error != 0) {
    throw std::system_error(error, std::generic_category(), "ibv_query_device");
  }
  if (limits.max_srq_wr <= 0) return;
  const auto buffers = static_cast<unsigned>(std::min(shared_receives, limits.max_srq_wr));
  Pd pd = allocate_pd(device_.context());
  receives_ = cqrt::SharedReceives(
      device_, pd.get(), {.buffers = buffers, .size = sizeof(Request), .name = "requests"});
  shared_pd_ = std::move(pd);
} catch (const cqrt::Error& error) {
  if (error.code() != std::errc::operation_not_supported) throw;
}

Pd Adapter::pd_for_client() const {
  return shared_pd_ ? shared_pd_ : allocate_pd(device_.context());
}

unsigned Adapter::data_access() const {
  // iWARP delivers a read's data as a remote write.
  return IBV_ACCESS_LOCAL_WRITE | (is_iwarp() ? IBV_ACCESS_REMOTE_WRITE : 0);
}

bool Adapter::is_iwarp() const {
  return device_.context()->device->transport_type == IBV_TRANSPORT_IWARP;
}

}  // namespace blockd
