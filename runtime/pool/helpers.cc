#include "runtime/pool/helpers.h"

#include <oneapi/tbb/version.h>

// task_group::defer was a preview until 2021.6. The public switch comes too late after version.h,
// and in later releases it would change classes that we share with the host.
#if TBB_INTERFACE_VERSION < 12060
#define __TBB_PREVIEW_TASK_GROUP_EXTENSIONS 1
#endif
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <new>
#include <optional>
#include <thread>

#include "runtime/base/weak_order.h"

namespace cqrt::detail {

struct alignas(cache_line) Helpers::Place {
  enum class State { empty, helping, leaving };

  /// Made by the worker, since a thread that makes or ends a group becomes one of TBB's.
  struct Groups {
    tbb::task_group held_open;
    tbb::task_group reminders;
  };

  std::atomic<State> state = State::empty;
  std::optional<Groups> groups;
  tbb::task_handle holder;  // The worker's when empty, and its dismisser's when leaving.
};

Helpers::Helpers(std::size_t workers) : places_(workers) {
  std::ranges::generate(places_, [] { return std::make_unique<Place>(); });
}

Helpers::~Helpers() = default;

void Helpers::invite(unsigned core) {
  core_.store(core, std::memory_order_relaxed);
  invitations_.fetch_add(1);
}

void Helpers::end_invitation() {
  if (invitations_.fetch_sub(1) == 1) dismiss_all();
}

void Helpers::help(std::size_t worker, const std::function<bool()>& needed) {
  Place& place = *places_[worker];
  try {
    Place::Groups& groups = place.groups ? *place.groups : place.groups.emplace();
    place.holder = groups.held_open.defer([] {});
    helping_.fetch_add(1);
    place.state = Place::State::helping;
    if (!invited() || needed()) dismiss(place);
    groups.held_open.wait();
    while (place.state != Place::State::empty) std::this_thread::yield();

    // A helper that leaves early leaves tasks in its slot, and their spawn may have missed an owner
    // that was falling asleep inside TBB. Another spawn, behind a full barrier, wakes it.
    helping_.fetch_sub(1);
    // Pairs with the owner's change of the arena's state, after which it looks for tasks.
    fence_where_weak(std::memory_order_seq_cst);
    groups.reminders.run([] {});
  } catch (const std::bad_alloc&) {
    std::this_thread::yield();  // The caller of cqrt::parallel does the work itself.
  }
}

void Helpers::leave_arena(std::size_t worker) {
  std::optional<Place::Groups>& groups = places_[worker]->groups;
  if (groups) groups->reminders.wait();
  groups.reset();
}

void Helpers::dismiss_all() noexcept {
  if (helping_.load() == 0) return;
  for (const auto& place : places_) dismiss(*place);
}

void Helpers::dismiss(Place& place) noexcept {
  Place::State seen = Place::State::helping;
  if (!place.state.compare_exchange_strong(seen, Place::State::leaving)) return;
  place.holder = tbb::task_handle();
  place.state = Place::State::empty;
}

}  // namespace cqrt::detail
