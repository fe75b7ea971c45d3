#include "runtime/device/open.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <list>
#include <span>

#include "affinity/adapters.h"
#include "affinity/device_name.h"
#include "affinity/sim.h"
#include "runtime/base/errors.h"
#include "runtime/base/owned_fd.h"
#include "runtime/base/text.h"
#include "runtime/device/verbs.h"
#include "runtime/soft/device.h"

namespace cqrt::detail {
namespace {

using DeviceList = std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)>;

/// What the user can choose from, or why there is nothing. `error` is that of the listing.
std::string describe_choice(int error) {
  std::string names;
  for (const std::string& name : list_devices()) names += (names.empty() ? "" : ", ") + quote(name);
  if (!names.empty()) return "this machine has " + names;
  if (error == ENOSYS) return "the kernel offers no RDMA (is the ib_uverbs module loaded?)";
  if (error != 0) return "ibv_get_device_list failed: " + errno_code(error).message();
  return "this machine has none (is ibverbs-providers installed, and /dev/infiniband visible?)";
}

/// When libibverbs runs out of fds, it says that there is no device, or no RDMA at all.
void refuse_without_spare_fds(const std::string& name) {
  constexpr unsigned fds_of_a_listing = 4;
  const std::string label = name.empty() ? "the default RDMA device" : "device " + quote(name);
  std::list<OwnedFd> spare;
  while (spare.size() < fds_of_a_listing) {
    spare.emplace_back(eventfd(0, EFD_CLOEXEC), "ibv_get_device_list", label.c_str());
  }
}

std::shared_ptr<ibv_context> open_context(ibv_device* device) {
  if (ibv_context* context = ibv_open_device(device)) return {context, ibv_close_device};
  int error = errno;
  // libibverbs tries other paths after the device's node, and reports only the last failure.
  const std::string node = std::string("/dev/infiniband/") + device->dev_name;
  std::string cure;
  if (!affinity::is_under_sim() && eaccess(node.c_str(), R_OK | W_OK) != 0) {
    error = errno;
    cure = error == ENOENT ? "make " + node + " visible here (in a container, pass it in)"
                           : "give this user read and write access to " + node;
  }
  throw call_failed("device " + quote(ibv_get_device_name(device)), "ibv_open_device", error, cure);
}

unsigned count_ports(ibv_context* context) {
  ibv_device_attr attributes{};
  if (const int error = Verbs::of(context).query_device(context, attributes); error != 0) {
    throw call_failed("device " + quote(ibv_get_device_name(context->device)), "ibv_query_device",
                      error);
  }
  return attributes.phys_port_cnt;
}

bool is_active(ibv_context* context, unsigned port) {
  if (soft::is_soft(context)) return true;
  ibv_port_attr attributes{};
  return ibv_query_port(context, static_cast<std::uint8_t>(port), &attributes) == 0 &&
         attributes.state == IBV_PORT_ACTIVE;
}

constexpr const char* until_link_is_up =
    ": no traffic will flow until a link comes up; see `cqrt doctor`";

OpenedDevice choose_port(const std::shared_ptr<ibv_context>& context,
                         std::optional<unsigned> named) {
  const std::string label = "device " + quote(ibv_get_device_name(context->device));
  if (!named) {
    if (const auto port = first_active_port(context.get(), count_ports(context.get()))) {
      return {context, *port};
    }
    return {context, 1, label + " has no active port" + until_link_is_up};
  }
  const std::string port = "port " + std::to_string(*named);
  if (const unsigned ports = count_ports(context.get()); *named == 0 || *named > ports) {
    throw make_error(ENODEV, label + " has no " + port + "; use port 1" +
                                 (ports > 1 ? " to " + std::to_string(ports) : ""));
  }
  if (is_active(context.get(), *named)) return {context, *named};
  return {context, *named, port + " of " + label + " is not active" + until_link_is_up};
}

/// A container may list devices that it cannot open, so those are passed over too.
OpenedDevice open_any(std::span<ibv_device*> devices) {
  std::shared_ptr<ibv_context> first;
  std::optional<Error> failure;
  for (ibv_device* device : devices) {
    try {
      const std::shared_ptr<ibv_context> context = open_context(device);
      if (const auto port = first_active_port(context.get(), count_ports(context.get()))) {
        return {context, *port};
      }
      if (!first) first = context;
    } catch (const Error& error) {
      if (!failure) failure = error;
    }
  }
  if (!first) throw Error(failure.value());
  const std::string warning = "no RDMA device that opens has an active port; cqrt took " +
                              quote(ibv_get_device_name(first->device)) + until_link_is_up;
  return {first, 1, failure ? warning + " (" + failure->what() + ")" : warning};
}

}  // namespace

std::vector<std::string> list_devices() {
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count), ibv_free_device_list);
  std::vector<std::string> names;
  names.reserve(count);
  for (int at = 0; at < count; ++at) names.emplace_back(ibv_get_device_name(list.get()[at]));
  return names;
}

OpenedDevice open_device(const std::string& name) {
  const affinity::DeviceName split = affinity::split_port(name);
  if (split.device == soft::device_name) {
    return choose_port(std::make_shared<soft::Device>(testing::SoftOptions{}), split.port);
  }
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count), ibv_free_device_list);
  const int error = list ? 0 : errno;
  const std::span devices(list.get(), count);
  if (name.empty() && !devices.empty()) return open_any(devices);

  const auto find = [devices](std::string_view wanted) -> ibv_device* {
    for (ibv_device* device : devices) {
      if (wanted == ibv_get_device_name(device)) return device;
    }
    return nullptr;
  };
  if (ibv_device* device = find(name)) return choose_port(open_context(device), {});
  if (ibv_device* device = find(split.device)) return choose_port(open_context(device), split.port);

  std::string missing = name.empty() ? "" : " named " + quote(name);
  const std::vector<affinity::Adapter> adapters = affinity::read_adapters();
  const auto [adapter, port] = affinity::find_device(adapters, name);
  if (adapter != nullptr) {
    if (ibv_device* device = find(adapter->name)) return choose_port(open_context(device), port);
    missing = " named " + quote(adapter->name);
  } else if (!name.empty()) {
    missing += ", or under a network interface of that name";
  }
  refuse_without_spare_fds(name);
  throw make_error(ENODEV, "no RDMA device" + missing + ": " + describe_choice(error) +
                               "; 'soft' names the software device");
}

std::optional<unsigned> first_active_port(ibv_context* context, unsigned ports) {
  for (unsigned port = 1; port <= ports; ++port) {
    if (is_active(context, port)) return port;
  }
  return {};
}

}  // namespace cqrt::detail
