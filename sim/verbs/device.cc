// Listing, opening and querying sim0.

#include <endian.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "runtime/soft/control.h"
#include "runtime/soft/conventions.h"
#include "runtime/soft/cq.h"
#include "runtime/soft/message.h"
#include "sim/fabric/guarded.h"
#include "sim/fabric/port.h"
#include "sim/verbs/context.h"

namespace cqrt::sim {
namespace {

// Locally administered, so that no program takes sim0 for an adapter that it knows.
constexpr std::uint32_t vendor = 0x026371;
constexpr std::uint32_t part = 0x7369;

/// libmlx5 and its kin look behind an ibv_device to see whether it is theirs.
struct ListedDevice : ibv_device {
  std::array<std::byte, 256> private_part{};
};

constinit ListedDevice listed{{._ops = {},
                               .node_type = IBV_NODE_CA,
                               .transport_type = IBV_TRANSPORT_IB,
                               .name = "sim0",
                               .dev_name = "sim0",
                               .dev_path = {},
                               .ibdev_path = {}}};

__be64 guid() {
  __be64 value = 0;
  std::memcpy(&value, &port_gid.raw[sizeof value], sizeof value);
  return value;
}

/// The caller's struct may be that of an older or a newer release.
template <typename Struct>
void copy_out(const Struct& from, void* to, std::size_t size) {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int check_entry(unsigned port, unsigned index) {
  return port == port_number && index == 0 ? 0 : EINVAL;
}

int query_port(ibv_context* /*context*/, std::uint8_t port, ibv_port_attr* out, std::size_t size) {
  if (port != port_number) return soft::as_errno_value(EINVAL);
  ibv_port_attr attributes{};
  attributes.state = IBV_PORT_ACTIVE;
  attributes.max_mtu = attributes.active_mtu = port_mtu;
  attributes.gid_tbl_len = attributes.pkey_tbl_len = 1;
  attributes.max_msg_sz = soft::max_message_length;
  attributes.lid = attributes.sm_lid = port_lid;
  attributes.max_vl_num = 1;
  attributes.active_width = 2;   // 4X.
  attributes.active_speed = 32;  // EDR.
  attributes.phys_state = 5;     // The link is up.
  attributes.link_layer = IBV_LINK_LAYER_INFINIBAND;
  copy_out(attributes, out, size);
  return 0;
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                 ibv_device_attr_ex* out, std::size_t size) {
  const Context& device = Context::of(context);
  ibv_device_attr_ex extended{};
  ibv_device_attr& attributes = extended.orig_attr;
  if (const int error = soft::query_device(context, attributes)) return error;
  std::string_view("0.0.0").copy(attributes.fw_ver, sizeof attributes.fw_ver - 1);
  attributes.node_guid = attributes.sys_image_guid = guid();
  attributes.page_size_cap = ~(static_cast<std::uint64_t>(getpagesize()) - 1);
  attributes.vendor_id = vendor;
  attributes.vendor_part_id = part;
  attributes.max_res_rd_atom = attributes.max_qp * attributes.max_qp_rd_atom;
  attributes.device_cap_flags = IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  extended.device_cap_flags_ex = attributes.device_cap_flags;
  extended.phys_port_cnt_ex = attributes.phys_port_cnt;
  if (device.profile.timestamps) {
    extended.hca_core_clock = soft::clock_khz;
    extended.completion_timestamp_mask = UINT64_MAX;
  }
  if (device.options.moderation) {
    extended.cq_mod_caps = {UINT16_MAX, device.profile.longest_moderation_us};
  }
  copy_out(extended, out, size);
  return 0;
}

int query_clock(ibv_context* context, ibv_values_ex* values) {
  if (!Context::of(context).profile.timestamps) return EOPNOTSUPP;
  if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return EINVAL;
  values->raw_clock = {.tv_sec = 0, .tv_nsec = static_cast<long>(soft::clock_ticks())};
  return 0;
}

}  // namespace

ibv_device* sim_device() { return &listed; }

void add_device_calls(verbs_context& calls) {
  calls.query_port = query_port;
  calls.query_device_ex = query_device;
  calls.query_rt_values = query_clock;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  auto* const list = new (std::nothrow) ibv_device* [2] { &listed, nullptr };
  if (count != nullptr) *count = list != nullptr ? 1 : 0;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

int ibv_get_device_index(ibv_device* /*device*/) { return 0; }

__be64 ibv_get_device_guid(ibv_device* /*device*/) { return guid(); }

ibv_context* ibv_open_device(ibv_device* /*device*/) {
  ibv_context* context = nullptr;
  const int error = guarded([&] {
    try {
      context = &Context::open();
      return 0;
    } catch (const Error& failure) {
      if (failure.code().value() != EINVAL) throw;
      // An errno value alone would not lead anybody to a bad setting.
      static_cast<void>(std::fprintf(stderr, "cqrt sim: %s\n", failure.what()));
      throw;
    }
  });
  return soft::as_pointer(error, context);
}

int ibv_close_device(ibv_context* context) {
  return guarded([context] {
    Context::of(context).close();
    return 0;
  });
}

/// For cqrt itself, which treats sim0 as it treats the provider that sim0 imitates.
const char* cqrt_sim_provider(ibv_context* context) {
  const std::string_view name = Context::of(context).options.provider;
  return name.empty() ? "" : name.data();  // Each is a whole string literal.
}

int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  return query_device(context, nullptr, reinterpret_cast<ibv_device_attr_ex*>(attributes),
                      sizeof *attributes);
}

int(ibv_query_port)(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* attributes) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* /*context*/, std::uint8_t port, int index, ibv_gid* gid) {
  *gid = port_gid;
  return soft::as_minus_one(check_entry(port, index));
}

/// Private, but ibv_devinfo and pyverbs call it. Zero is InfiniBand's type.
int ibv_query_gid_type(ibv_context* /*context*/, std::uint8_t port, unsigned index, int* type) {
  *type = 0;
  return soft::as_minus_one(check_entry(port, index));
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
int _ibv_query_gid_ex(ibv_context* /*context*/, std::uint32_t port, std::uint32_t index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t size) {
  if (flags != 0 || check_entry(port, index) != 0) return EINVAL;
  copy_out(ibv_gid_entry{port_gid, index, port, IBV_GID_TYPE_IB, 0}, entry, size);
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t room,
                             std::uint32_t flags, std::size_t size) {
  if (room == 0) return -EINVAL;
  const int error = _ibv_query_gid_ex(context, port_number, 0, entries, flags, size);
  return error != 0 ? -error : 1;
}

int ibv_query_pkey(ibv_context* /*context*/, std::uint8_t port, int index, __be16* pkey) {
  *pkey = htobe16(port_pkey);
  return soft::as_minus_one(check_entry(port, index));
}

int ibv_get_pkey_index(ibv_context* /*context*/, std::uint8_t port, __be16 pkey) {
  return soft::as_minus_one(be16toh(pkey) == port_pkey ? check_entry(port, 0) : ENOENT);
}

const char* ibv_get_sysfs_path() { return "/sys"; }

int ibv_read_sysfs_file(const char* /*folder*/, const char* /*file*/, char* /*text*/,
                        std::size_t /*size*/) {
  return soft::as_minus_one(ENOENT);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
