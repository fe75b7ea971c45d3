#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <string>
#include <string_view>

namespace cqrt::detail {

/// Whether a handler may run between ibv_start_poll and ibv_end_poll.
enum class ExtendedPoll {
  unusable,  ///< It is missing or broken, or it would stop a post or the reading of an event.
  locked,    ///< It holds a lock which neither of those takes.
  /// A post to a full work queue takes the lock, so the poll must do without it.
  single_threaded,
};

/// What cqrt must know of the library that drives a device. The defaults describe a provider that
/// does all that the verbs manual says; provider.cc has a row for each that is known.
struct Provider {
  /// The row for that context. A provider that has none gets the row "unknown".
  static const Provider& of(ibv_context* context);
  /// The row for the shared library at that path.
  static const Provider& of_library(std::string_view path);
  /// The row of that name, or "unknown".
  static const Provider& named(std::string_view name);

  /// What cqrt does differently for this provider, in a line.
  [[nodiscard]] std::string describe() const;

  std::string_view name;

  // Draining a QP. The first two say that a request which is posted in the error state is flushed.
  bool returns_send_markers = true;
  bool returns_receive_markers = true;
  bool raises_last_wqe_event = true;  ///< When a modify has brought about the error state.
  /// It raises that event at once or, with some kernels, never.
  bool may_omit_last_wqe_event = false;
  /// ibv_poll_cq makes up the flushes, so no event tells of them.
  bool polling_flushes = false;

  /// It takes unsignalled sends, completes all sends in order, and gives an entry to each that
  /// fails or is flushed. So an entry shows that the unsignalled sends before it have succeeded.
  bool signals_selectively = true;

  /// A refused ibv_destroy_cq leaves the CQ as it was.
  bool may_repeat_destroy = true;
  /// A refused ibv_resize_cq does so too.
  bool may_resize = true;
  /// Whatever is in a CQ now comes out within this many times `cq->cqe` entries.
  unsigned rings = 1;
  /// An entry of a destroyed QP is consumed, and makes that poll return -EINVAL.
  bool stale_entry_fails_poll = false;
  /// A vector's interrupt is set up for its first CQ, which may fail while other vectors work.
  bool lazy_vectors = false;
  std::chrono::microseconds longest_moderation{65'535};
  ExtendedPoll extended_poll = ExtendedPoll::unusable;
};

}  // namespace cqrt::detail
