#include "runtime/soft/profiles.h"

#include <array>
#include <cerrno>
#include <string>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"

namespace cqrt::soft {
namespace {

constexpr Profile plain{};

constexpr std::array profiles{
    Profile{.options = {.provider = "bnxt_re"}},
    Profile{.options = {.provider = "cxgb4"}},
    Profile{.options = {.last_wqe_event = false, .provider = "efa"}},
    Profile{.options = {.last_wqe_event = false, .provider = "erdma"}},
    Profile{.options = {.provider = "hfi1"}},
    Profile{.options = {.last_wqe_event = false, .provider = "irdma"}},
    Profile{.options = {.last_wqe_event = false, .provider = "mana"}},
    Profile{.options = {.event_on_arming_non_empty = true,
                        .moderation = true,
                        .cqs_lock_memory = true,
                        .provider = "mlx5"}},
    Profile{.options = {.last_wqe_event = false, .provider = "qedr"}},
    Profile{.options = {.max_depth = 32'767,
                        .last_wqe_event = false,
                        .flush_late_receives = false,
                        .provider = "rxe"}},
    Profile{.options = {.last_wqe_event = false, .reports_qp_state = false, .provider = "siw"}},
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
