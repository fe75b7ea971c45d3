#include "runtime/device/open.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <list>
#include <span>

#include "runtime/base/errors.h"
#include "runtime/base/owned_fd.h"
#include "runtime/base/text.h"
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
  const std::string label = name.empty() ? "the first RDMA device" : "device " + quote(name);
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
  if (eaccess(node.c_str(), R_OK | W_OK) != 0) {
    error = errno;
    cure = error == ENOENT ? "make " + node + " visible here (in a container, pass it in)"
                           : "give this user read and write access to " + node;
  }
  throw call_failed("device " + quote(ibv_get_device_name(device)), "ibv_open_device", error, cure);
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

std::shared_ptr<ibv_context> open_device(const std::string& name) {
  if (name == soft::device_name) return std::make_shared<soft::Device>(testing::SoftOptions{});
  int count = 0;
  const DeviceList list(ibv_get_device_list(&count), ibv_free_device_list);
  const int error = list ? 0 : errno;
  for (ibv_device* device : std::span(list.get(), count)) {
    if (name.empty() || name == ibv_get_device_name(device)) return open_context(device);
  }
  refuse_without_spare_fds(name);
  throw make_error(ENODEV, "no RDMA device" + (name.empty() ? "" : " named " + quote(name)) + ": " +
                               describe_choice(error) + "; 'soft' names the software device");
}

}  // namespace cqrt::detail
