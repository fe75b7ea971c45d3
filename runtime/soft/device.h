#pragma once

#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/soft/async_events.h"
#include "runtime/soft/faults.h"
#include "runtime/soft/profiles.h"
#include "runtime/soft/regions.h"
#include "runtime/soft/spin_lock.h"

namespace cqrt::soft {

class Channel;
class Cq;
class Qp;
class Wire;

inline constexpr const char* device_name = "soft";

/// Whether `context` belongs to a software device.
bool is_soft(const ibv_context* context);

/// A software device, which is also its only context. Without a wire, a request is carried out by
/// the thread that posts it, so the device has no thread.
///
/// Locks are taken in this order: the locks of extended CQs, the device's mutex, one QP's send
/// lock, one receive queue, one CQ's pending flushes, its ring, an event queue. On the plain
/// device, traffic that flows needs only the spin locks among them.
struct Device : ibv_context, std::enable_shared_from_this<Device> {
  /// Throws Error.
  explicit Device(const testing::SoftOptions& chosen);

  static Device& of(ibv_context* context) { return *static_cast<Device*>(context); }

  /// Returns `handle`, which a test has passed in. Throws Error unless it was made on this device.
  template <typename Handle>
  Handle* own(Handle* handle) const {
    if (handle == nullptr || handle->context != this) refuse_foreign_object();
    return handle;
  }
  [[noreturn]] static void refuse_foreign_object();

  /// Needs the mutex.
  [[nodiscard]] Qp* find_qp(std::uint32_t number) const;

  void raise(const ibv_async_event& event);
  void kill();
  void set_hung(bool hangs);
  testing::SoftCounts counts();

  const Profile& profile;
  /// What the user chose, which may differ from the profile's. Its `provider` is in static storage.
  const testing::SoftOptions options;
  ibv_device identity{};
  Faults faults;
  Regions regions;
  alignas(cache_line) AsyncEvents async_events;
  std::atomic<std::uint64_t> harmful_calls = 0;

  std::mutex control_mutex;  ///< Guards what follows, and the making and freeing of objects.
  std::unordered_set<Channel*> channels;
  std::unordered_set<Cq*> cqs;
  std::unordered_map<std::uint32_t, Qp*> qps;
  std::uint32_t last_qp_number = 0;  ///< The search for a free number starts after it.
  bool hung = false;
  Wire* wire = nullptr;  ///< If it has one, all its QPs reach their peers through that.
  std::uint64_t cq_entries = 0;
  testing::SoftCounts of_destroyed;  ///< What objects that are gone had counted.
};

/// The ownership of a verbs object. It owns itself from its create call to its destroy call, and
/// shares in what it was made on. So it is busy while `self` has other owners, and a dead device
/// can let its objects be destroyed in any order.
struct Object {
  std::shared_ptr<Device> owner;
  std::vector<std::shared_ptr<Object>> made_on;
  std::shared_ptr<Object> self;
};

}  // namespace cqrt::soft
