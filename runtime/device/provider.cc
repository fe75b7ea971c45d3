#include "runtime/device/provider.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "affinity/sim.h"
#include "runtime/soft/device.h"

namespace cqrt::detail {
namespace {

using namespace std::chrono_literals;

// The tests run on rxe, siw and soft. The other rows were read from the sources of Linux and of
// rdma-core after version 64, and have never met an adapter.
constexpr std::array providers = {
    // It gives a failure to the oldest request that has had no entry, as irdma does.
    // Each ibv_destroy_cq first unmaps some of the CQ's memory, as on siw, so a second would unmap
    // what the host has mapped there since. A refused resize frees the ring that is in use.
    Provider{.name = "bnxt_re",
             .raises_last_wqe_event = false,
             .polling_flushes = true,
             .signals_selectively = false,
             .may_repeat_destroy = false,
             .may_resize = false},
    // Its library puts completions back in order, but does not wait for an unsignalled read.
    Provider{.name = "cxgb4",
             .returns_send_markers = false,
             .returns_receive_markers = false,
             .signals_selectively = false},
    // Its rings are polled in turn, and it does not say how many it has, so this leaves a margin.
    // Its extended poll frees a work queue's slot one entry late, so a handler could not repost.
    Provider{.name = "efa",
             .returns_send_markers = false,
             .returns_receive_markers = false,
             .signals_selectively = false,
             .rings = 16,
             .stale_entry_fails_poll = true},
    Provider{.name = "erdma",
             .returns_send_markers = false,
             .returns_receive_markers = false,
             .signals_selectively = false},
    Provider{.name = "hfi1", .returns_receive_markers = false},
    // Its extended poll holds a lock that a post to a full work queue needs.
    Provider{.name = "hns"},
    // `cq->cqe` is the size that was asked for, and the ring is larger.
    // Its extended poll holds a lock that reading an event needs.
    Provider{.name = "irdma", .signals_selectively = false, .rings = 4},
    Provider{.name = "mana", .returns_send_markers = false, .returns_receive_markers = false},
    Provider{.name = "mlx4", .extended_poll = ExtendedPoll::single_threaded},
    Provider{.name = "mlx5",
             .lazy_vectors = true,
             .longest_moderation = 4095us,
             .extended_poll = ExtendedPoll::single_threaded},
    Provider{.name = "qedr", .raises_last_wqe_event = false},
    Provider{.name = "rxe", .may_omit_last_wqe_event = true},
    // A send completes when it is handed to TCP, which may be before an earlier read has its data.
    Provider{.name = "siw",
             .returns_send_markers = false,
             .returns_receive_markers = false,
             .raises_last_wqe_event = false,
             .signals_selectively = false,
             .may_repeat_destroy = false},
    Provider{.name = "soft", .extended_poll = ExtendedPoll::single_threaded},
};

constexpr Provider unknown{
    .name = "unknown", .signals_selectively = false, .may_repeat_destroy = false};

/// Its extended poll replays old entries before rdma-core 55, and unlocks twice before 59.
constexpr Provider mended_rxe{
    .name = "rxe", .may_omit_last_wqe_event = true, .extended_poll = ExtendedPoll::locked};
constexpr unsigned first_mended_rxe = 59;

/// 34 for librxe-rdmav34.so, or zero. It is the release in which the providers' ABI last changed,
/// so the library is at least that new.
unsigned release_of(std::string_view file) {
  constexpr std::string_view mark = "-rdmav";
  const std::size_t found = file.find(mark);
  unsigned release = 0;
  if (found == std::string_view::npos) return release;
  std::from_chars(file.data() + found + mark.size(), file.data() + file.size(), release);
  return release;
}

}  // namespace

const Provider& Provider::of(ibv_context* context) {
  const std::optional<std::string_view> imitated = soft::is_soft(context)
                                                       ? soft::Device::of(context).options.provider
                                                       : affinity::provider_under_sim(context);
  if (imitated) return named(imitated->empty() ? soft::device_name : *imitated);
  // A device's own name would not do, since udev and administrators change it.
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(context->ops.poll_cq), &library) == 0) return unknown;
  return of_library(library.dli_fname);
}

const Provider& Provider::of_library(std::string_view path) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (!file.starts_with("lib")) return unknown;
  const std::string_view name = file.substr(3, file.find_first_of("-.") - 3);
  if (name == mended_rxe.name && release_of(file) >= first_mended_rxe) return mended_rxe;
  return named(name == "hfi1verbs" ? "hfi1" : name);
}

const Provider& Provider::named(std::string_view name) {
  const auto* const found = std::ranges::find(providers, name, &Provider::name);
  return found == providers.end() ? unknown : *found;
}

std::string Provider::describe() const {
  std::string text = "retire drains with markers";
  if (!returns_send_markers) {
    text = "retire cannot confirm a drain, so use release";
  } else if (!returns_receive_markers) {
    text = "retire cannot drain a QP's own receives, so use release";
  } else if (!raises_last_wqe_event) {
    text = "retire cannot drain a QP on an SRQ, so use release";
  }
  const auto add_if = [&text](bool holds, const std::string& trait) {
    if (holds) text += "; " + trait;
  };
  add_if(may_omit_last_wqe_event, "release waits only briefly for a QP on an SRQ");
  add_if(polling_flushes, "a draining QP's queues are polled");
  add_if(!signals_selectively, "endpoints signal every send");
  add_if(!may_repeat_destroy, "a CQ that is closed before its QPs are destroyed is leaked");
  add_if(!may_resize, "CQs are not resized");
  add_if(rings > 1, "a CQ may hold more than its size");
  add_if(stale_entry_fails_poll, "a poll that fails on a destroyed QP's entry is no fault");
  add_if(lazy_vectors, "another vector is tried if one fails");
  add_if(longest_moderation < Provider().longest_moderation,
         "moderation takes at most " + std::to_string(longest_moderation.count()) + " us");
  add_if(extended_poll != ExtendedPoll::unusable, "entries are read in place");
  return text;
}

}  // namespace cqrt::detail
