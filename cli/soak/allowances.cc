#include "cli/soak/allowances.h"

#include <algorithm>
#include <initializer_list>

namespace cqrt::soak {

Allowances Allowances::of(std::string_view provider) {
  const auto unless = [provider](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, provider) == 0;
  };
  return {
      .drains = unless({"cxgb4", "efa", "erdma", "hfi1", "mana", "siw"}),
      .drains_on_srq = unless({"cxgb4", "efa", "erdma", "mana", "qedr", "siw"}),
      .always_ends_srq_drains = unless({"bnxt_re"}),
      .resizes = unless({"bnxt_re", "cxgb4", "efa", "erdma", "mana", "qedr", "siw"}),
      .unsignalled_sends = unless({"efa"}),
      .keeps_entries = unless({"bnxt_re", "cxgb4", "efa", "erdma", "irdma", "mana", "mlx5"}),
      .repeats_destroy = unless({"bnxt_re", "siw", "unknown"}),
      .reports_bad_local_keys = unless({"rxe"}),
  };
}

}  // namespace cqrt::soak
