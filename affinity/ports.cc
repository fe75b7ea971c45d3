#include "affinity/ports.h"

#include <algorithm>
#include <string_view>

#include "affinity/kernel_files.h"

namespace cqrt::affinity {
namespace {

std::string read_digits(const std::string& path) {
  std::string text = read_text(path);
  std::erase(text, ':');
  return text;
}

/// An iWARP port's GID is its interface's MAC address, and then zeros.
std::vector<std::string> interfaces_with_gid(const std::string& net, const std::string& gid) {
  if (gid.find_first_not_of('0') == std::string::npos) return {};
  std::vector<std::string> names = list_directory(net);
  std::erase_if(names, [&](const std::string& name) {
    return read_digits(net + name + "/address").append(20, '0') != gid;
  });
  return names;
}

/// The interfaces that sit directly on a port.
std::vector<std::string> own_interfaces(const std::string& net, const std::string& device,
                                        unsigned port, bool only_port) {
  const std::string shared = device + "/device/net/";
  if (real_path(shared).empty()) {
    // The device shares no function with a network driver, so it names the interface itself. This
    // comes second, since that name may be another namespace's.
    const std::string folder = device + "/ports/" + std::to_string(port);
    for (const std::string& file : {device + "/parent", folder + "/gid_attrs/ndevs/0"}) {
      if (const std::string name = read_text(file); !name.empty()) return {name};
    }
    // Older kernels, such as 6.1, give no name for iWARP.
    return interfaces_with_gid(net, read_digits(folder + "/gids/0"));
  }
  std::vector<std::string> names = list_directory(shared);
  // Ports count from 1, and dev_port from 0. Where each port has a function of its own, some
  // drivers count dev_port across the card.
  std::erase_if(names, [&](const std::string& name) {
    return !only_port && read_number(shared + name + "/dev_port") != port - 1;
  });
  return names;
}

/// Adds an interface, and the VLANs, bonds and the like above it.
// NOLINTNEXTLINE(misc-no-recursion): each interface is added once.
void add_stack(const std::string& net, const std::string& name, bool standby, Port& port) {
  std::vector<std::string>& names = standby ? port.standby : port.interfaces;
  if (std::find(names.begin(), names.end(), name) != names.end()) return;
  names.push_back(name);
  constexpr std::string_view prefix = "upper_";
  for (const std::string& entry : list_directory(net + name)) {
    if (!entry.starts_with(prefix)) continue;
    const std::string upper = entry.substr(prefix.size());
    const std::string in_use = read_text(net + upper + "/bonding/active_slave");
    add_stack(net, upper, standby || (!in_use.empty() && in_use != name), port);
  }
}

}  // namespace

std::vector<Port> read_ports(const std::string& device, const std::string& root) {
  const std::string directory = root + "/sys/class/infiniband/" + device;
  const std::string net = root + "/sys/class/net/";
  const std::string folder = directory + "/ports/";
  const std::vector<std::string> numbers = list_directory(folder);
  std::vector<Port> ports;
  for (const std::string& number : numbers) {
    Port& port = ports.emplace_back(
        Port{.number = static_cast<unsigned>(leading_number(number).value_or(0)),
             .active = read_number(folder + number + "/state") == active_port_state});
    for (const std::string& name :
         own_interfaces(net, directory, port.number, numbers.size() == 1)) {
      add_stack(net, name, /*standby=*/false, port);
    }
  }
  std::ranges::sort(ports, {}, &Port::number);
  return ports;
}

}  // namespace cqrt::affinity
