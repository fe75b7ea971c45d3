#include "benchmarks/cm/channel.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <stdexcept>

#include "benchmarks/cm/fail.h"
#include "runtime/base/text.h"

namespace cqrt::bench {

CmChannel::CmChannel() : channel_(rdma_create_event_channel(), rdma_destroy_event_channel) {
  if (!channel_) {
    fail("rdma_create_event_channel", errno,
         "this needs an RDMA device and the rdma_ucm module; see `cqrt doctor`");
  }
  if (fcntl(fd(), F_SETFL, O_NONBLOCK) != 0) fail("fcntl", errno);
}

OwnedId CmChannel::create_id() const {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) fail("rdma_create_id", errno);
  return OwnedId(id);
}

std::optional<CmEvent> CmChannel::next(Time deadline) const {
  rdma_cm_event* event = nullptr;
  while (rdma_get_cm_event(channel_.get(), &event) != 0) {
    if (errno != EAGAIN && errno != EINTR) fail("rdma_get_cm_event", errno);
    if (Clock::now() >= deadline) return std::nullopt;
    await_readable(deadline, fd());
  }
  CmEvent copy{.type = event->event, .status = event->status, .id = event->id};
  if (const rdma_conn_param& sent = event->param.conn; sent.private_data != nullptr) {
    copy.data.assign(static_cast<const char*>(sent.private_data), sent.private_data_len);
  }
  rdma_ack_cm_event(event);
  if (copy.type == RDMA_CM_EVENT_CONNECT_REQUEST) copy.request.reset(copy.id);
  return copy;
}

void await_readable(Time deadline, int first, int second) {
  using std::chrono::milliseconds;
  std::array<pollfd, 2> fds{{{first, POLLIN, 0}, {second, POLLIN, 0}}};
  const auto left = std::chrono::ceil<milliseconds>(
      std::clamp<Duration>(deadline - Clock::now(), Duration::zero(), std::chrono::hours(1)));
  if (poll(fds.data(), fds.size(), static_cast<int>(left.count())) < 0 && errno != EINTR) {
    fail("poll", errno);
  }
}

Address address_of_device(const std::string& device, int family) {
  const CmChannel channel;
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) fail("getifaddrs", errno);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(interfaces, freeifaddrs);

  std::string others;
  for (const int wanted : {AF_INET, AF_INET6}) {
    if (family != AF_UNSPEC && family != wanted) continue;
    for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != wanted) continue;
      Address address(*each->ifa_addr);
      if ((each->ifa_flags & IFF_UP) == 0 || address.link_local()) continue;
      // Binding is how rdma_cm tells which device has an address. Nothing is sent. A loopback
      // address has none, except under `cqrt sim`.
      const OwnedId id = channel.create_id();
      if (rdma_bind_addr(id.get(), address.get()) != 0 || id->verbs == nullptr) continue;
      const std::string name = device_name(*id);
      if (device.empty() || device == name || device == name + ':' + std::to_string(id->port_num) ||
          device == each->ifa_name) {
        return address;
      }
      others += " " + name;
    }
  }
  throw std::invalid_argument("no RDMA device " +
                              (device.empty() ? "" : "named " + detail::quote(device) + " ") +
                              "has an IP address, which rdma_cm needs (on InfiniBand, from IPoIB)" +
                              (others.empty() ? "" : "; these have one:" + others));
}

std::string device_name(const rdma_cm_id& id) { return ibv_get_device_name(id.verbs->device); }

}  // namespace cqrt::bench
