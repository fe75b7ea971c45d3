#include "runtime/soft/profiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <string>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"

namespace cqrt::soft {
namespace {

std::uint64_t power_of_two(std::uint64_t depth) { return std::bit_ceil(depth); }

std::uint64_t power_of_two_from_64(std::uint64_t depth) {
  return std::max<std::uint64_t>(std::bit_ceil(depth), 64);
}

std::uint64_t power_of_two_less_one(std::uint64_t depth) { return std::bit_ceil(depth + 1) - 1; }

std::uint64_t doubled(std::uint64_t depth) { return 2 * depth; }

std::uint64_t sixteens_less_two(std::uint64_t depth) { return (depth + 17) / 16 * 16 - 2; }

constexpr Profile plain{.options = {}, .extended_cqs = true, .timestamps = true};

// profiles.h explains the fields. //tests/device:siw_test holds the siw row to the real provider,
// and the rxe row follows what was measured on Soft-RoCE in Linux 6.1. The others were written from
// the providers' sources, and none has been compared with an adapter. Where a source leaves it to
// the firmware whether an event comes, as for flushes on bnxt_re and mana, the row raises none.
//
// A row changes only what it names. QPs are RC even under efa, and connect as on InfiniBand even
// under iWARP. The real siw also flushes the peer of a QP that is moved to the error state. The
// real mlx5 can fail to set up a vector for its first CQ, which a test can imitate with
// fail_call(1, ENOSPC, "ibv_create_cq").
constexpr std::array profiles{
    Profile{.options = {.provider = "bnxt_re"},
            .flush = Flush::by_poll,
            .orphans = Orphans::skipped,
            .reset_orphans = true,
            .last_wqe_needs_failure = true,
            .round_depth = doubled,
            .refusal_spoils_destroy_and_arm = true,
            .refused_resize_harms = true},
    Profile{.options = {.provider = "cxgb4"},
            .late_post_error = -EINVAL,
            .flush = Flush::by_poll_after_event,
            .orphans = Orphans::skipped,
            .round_depth = sixteens_less_two,
            .resizes = false},
    Profile{.options = {.last_wqe_event = false, .provider = "efa"},
            .late_post_error = EINVAL,
            .unsignalled_send_error = EINVAL,
            .flush = Flush::at_destroy,
            .orphans = Orphans::fail_poll,
            .has_srqs = false,
            .round_depth = power_of_two,
            .rings = 2,
            .resizes = false,
            .solicited_arm_error = EOPNOTSUPP,
            .extended_cqs = true},
    Profile{.options = {.last_wqe_event = false, .provider = "erdma"},
            .late_post_error = -EIO,
            .orphans = Orphans::skipped,
            .has_srqs = false,
            .round_depth = power_of_two_from_64,
            .resizes = false},
    Profile{.options = {.provider = "hfi1"}, .loses_late_receives = true},
    Profile{.options = {.last_wqe_event = false, .provider = "irdma"},
            .orphans = Orphans::removed,
            .has_srqs = false,
            .rings = 2,
            .extended_cqs = true},
    Profile{.options = {.last_wqe_event = false, .provider = "mana"},
            .late_post_error = EINVAL,
            .flush = Flush::by_poll,
            .orphans = Orphans::skipped,
            .has_srqs = false,
            .has_query_qp = false,
            .round_depth = power_of_two_from_64,
            .resizes = false,
            .solicited_arm_error = -EOPNOTSUPP},
    Profile{.options = {.max_depth = (1U << 22U) - 1,
                        .event_on_arming_non_empty = true,
                        .moderation = true,
                        .cqs_lock_memory = true,
                        .provider = "mlx5"},
            .orphans = Orphans::removed,
            .reset_orphans = true,
            .round_depth = power_of_two_less_one,
            .longest_moderation_us = 4095,
            .extended_cqs = true,
            .timestamps = true},
    Profile{.options = {.last_wqe_event = false, .provider = "qedr"}, .resizes = false},
    Profile{.options = {.max_depth = 32'767,
                        .last_wqe_event = false,
                        .flush_late_receives = false,
                        .provider = "rxe"},
            .round_depth = power_of_two_less_one,
            .extended_cqs = true,
            .extended_poll_harms = true},
    Profile{.options = {.last_wqe_event = false, .reports_qp_state = false, .provider = "siw"},
            .loses_late_sends = true,
            .loses_late_receives = true,
            .empty_receive_error = -EINVAL,
            .flush = Flush::at_once_and_at_destroy,
            .starts_in_init = true,
            .always_reports_sizes = true,
            .round_depth = power_of_two,
            .resizes = false,
            .refusal_spoils_destroy_and_arm = true,
            .refusal_spoils_poll = true},
};

}  // namespace

const Profile& find_profile(std::string_view name) {
  if (name.empty()) return plain;
  std::string known;
  for (const Profile& profile : profiles) {
    if (profile.options.provider == name) return profile;
    known.append(known.empty() ? "" : ", ").append(profile.options.provider);
  }
  throw detail::make_error(EINVAL, "device 'soft': no profile is named " + detail::quote(name) +
                                       "; use one of " + known);
}

std::vector<std::string_view> profile_names() {
  std::vector<std::string_view> names;
  names.reserve(profiles.size());
  for (const Profile& profile : profiles) names.push_back(profile.options.provider);
  return names;
}

}  // namespace cqrt::soft
