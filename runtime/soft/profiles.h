#pragma once

// The providers that a software device can imitate.

#include <cqrt/testing.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace cqrt::soft {

/// When the requests of a QP in the error state become entries.
enum class Flush : std::uint8_t {
  at_once,
  at_once_and_at_destroy,  ///< Destroying a QP also moves it to the error state.
  at_destroy,
  by_poll,              ///< A poll that has room left makes them up, and no event tells of them.
  by_poll_after_event,  ///< The same, but the QP's CQs raise an event, armed or not.
};

/// What becomes of the entries that a destroyed QP has left in a CQ.
enum class Orphans : std::uint8_t {
  delivered,
  removed,
  skipped,    ///< They keep their slots until a poll passes over them.
  fail_poll,  ///< Each ends one poll, which gives -EINVAL if it had found nothing before.
};

/// How a provider differs from the plain device. The defaults describe that device, except that it
/// has extended CQs and timestamps.
struct Profile {
  testing::SoftOptions options;  ///< `provider` is its name, in static storage.

  // Posting. An error is what the call returns, with the provider's own sign.
  int late_post_error = 0;  ///< For a post in the error state.
  bool loses_late_sends = false;
  bool loses_late_receives = false;
  int unsignalled_send_error = 0;
  int empty_receive_error = 0;  ///< For a receive with no buffers.

  // QPs.
  Flush flush = Flush::at_once;
  Orphans orphans = Orphans::delivered;
  bool reset_orphans = false;  ///< A move to RESET treats the QP's entries as a destroy does.
  bool starts_in_init = false;
  bool has_srqs = true;
  bool last_wqe_needs_failure = false;  ///< A modify to the error state raises no such event.
  bool has_query_qp = true;
  bool always_reports_sizes = false;  ///< Whatever `options.reports_qp_state` says.

  // CQs.
  std::uint64_t (*round_depth)(std::uint64_t) = [](std::uint64_t depth) { return depth; };
  std::uint32_t rings = 1;  ///< A CQ holds this many times `cq->cqe` entries.
  bool resizes = true;
  std::uint16_t longest_moderation_us = UINT16_MAX;
  int solicited_arm_error = 0;
  bool extended_cqs = false;
  bool timestamps = false;
  bool extended_poll_harms = false;  ///< As Soft-RoCE's does in rdma-core 44.

  // What is harmful after a refused ibv_destroy_cq, and whether a refused resize is. The real
  // provider has by then unmapped or freed memory that those calls use.
  bool refusal_spoils_destroy_and_arm = false;
  bool refusal_spoils_poll = false;
  bool refused_resize_harms = false;
};

/// The empty name gives the plain device. Throws Error for one that is unknown.
const Profile& find_profile(std::string_view name);

/// Every name but the empty one.
std::vector<std::string_view> profile_names();

}  // namespace cqrt::soft
