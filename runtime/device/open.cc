#include "runtime/device/open.h"

#include <unistd.h>

#include <cerrno>
#include <span>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/soft/device.h"

namespace cqrt::detail {
namespace {

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)), error_(list_ == nullptr ? errno : 0) {}
  DeviceList(const DeviceList&) = delete;
  DeviceList& operator=(const DeviceList&) = delete;
  ~DeviceList() {
    if (list_ != nullptr) ibv_free_device_list(list_);
  }

  [[nodiscard]] std::span<ibv_device*> devices() const {
    return {list_, list_ == nullptr ? 0 : static_cast<std::size_t>(count_)};
  }

  /// What the user can choose from, or why there is nothing.
  [[nodiscard]] std::string describe() const {
    std::string names;
    for (ibv_device* device : devices()) {
      names += (names.empty() ? "" : ", ") + quote(ibv_get_device_name(device));
    }
    if (!names.empty()) return "this machine has " + names;
    if (error_ == ENOSYS) return "the kernel offers no RDMA (is the ib_uverbs module loaded?)";
    if (error_ != 0) return "ibv_get_device_list failed: " + errno_code(error_).message();
    return "this machine has none (is ibverbs-providers installed, and /dev/infiniband visible?)";
  }

 private:
  int count_ = 0;
  ibv_device** list_;
  int error_;
};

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
  const DeviceList list;
  std::vector<std::string> names;
  for (ibv_device* device : list.devices()) names.emplace_back(ibv_get_device_name(device));
  return names;
}

std::shared_ptr<ibv_context> open_device(const std::string& name) {
  if (name == soft::device_name) return std::make_shared<soft::Device>(testing::SoftOptions{});
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (name.empty() || name == ibv_get_device_name(device)) return open_context(device);
  }
  throw make_error(ENODEV, "no RDMA device" + (name.empty() ? "" : " named " + quote(name)) + ": " +
                               list.describe() + "; 'soft' names the software device");
}

}  // namespace cqrt::detail
