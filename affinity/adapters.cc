#include "affinity/adapters.h"

#include "affinity/kernel_files.h"
#include "affinity/ports.h"

namespace cqrt::affinity {
namespace {

/// A subfunction or a virtio device sits some levels below its PCI function.
std::string enclosing_function(const std::string& link) {
  std::string directory = real_path(link);
  while (!directory.empty() && !read_number(directory + "/numa_node")) {
    directory.erase(directory.rfind('/'));
  }
  return directory;
}

}  // namespace

std::string pci_directory(const std::string& name, const std::string& root) {
  return enclosing_function(root + "/sys/class/infiniband/" + name + "/device");
}

Adapter read_adapter(const std::string& name, const std::string& root) {
  Adapter adapter{.name = name, .ports = read_ports(name, root)};
  std::string directory = pci_directory(name, root);
  if (directory.empty()) {
    adapter.emulated = true;
    // Soft-RoCE is as near as the network interface that it runs on.
    const std::string interface = read_text(root + "/sys/class/infiniband/" + name + "/parent");
    if (interface.empty()) return adapter;
    directory = enclosing_function(root + "/sys/class/net/" + interface + "/device");
    if (directory.empty()) return adapter;
  }
  if (const auto node = read_number(directory + "/numa_node"); node && *node >= 0) {
    adapter.nodes.push_back(static_cast<unsigned>(*node));
  }
  return adapter;
}

std::vector<Adapter> read_adapters(const std::string& root) {
  std::vector<Adapter> adapters;
  for (const std::string& name : list_directory(root + "/sys/class/infiniband")) {
    adapters.push_back(read_adapter(name, root));
  }
  return adapters;
}

}  // namespace cqrt::affinity
