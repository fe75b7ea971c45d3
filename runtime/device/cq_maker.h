#pragma once

#include <cqrt/device.h>
#include <infiniband/verbs.h>

#include <utility>

#include "runtime/device/provider.h"
#include "runtime/device/verbs.h"

namespace cqrt::detail {

/// What a queue wants of its CQ beyond ibv_poll_cq, and then what it got.
struct CqFeatures {
  bool in_place = false;
  bool timestamps = false;
};

/// Makes a device's CQs, with as many of the wanted features as it has.
///
/// Thread: any.
class CqMaker {
 public:
  using Hook = decltype(DeviceOptions::create_cq);

  CqMaker(ibv_context* context, const Provider& provider, Hook hook)
      : context_(context), provider_(provider), hook_(std::move(hook)) {}

  /// Returns 0 or an errno value, and passes on what the host's hook throws. If it succeeds, it
  /// leaves in `features` those that the CQ has.
  int create(int size, ibv_comp_channel* channel, unsigned vector, CqFeatures& features,
             ibv_cq*& cq) const;

  [[nodiscard]] bool has_hook() const { return hook_ != nullptr; }
  /// Once no CQ can be created any more.
  void drop_hook() { hook_ = nullptr; }

 private:
  int create_with(ibv_cq_init_attr_ex attributes, CqFeatures& features, ibv_cq*& cq) const;

  ibv_context* const context_;
  const Provider& provider_;
  Hook hook_;
};

}  // namespace cqrt::detail
