#pragma once

// Handing a link's packets to their QPs. Both calls need the device's mutex.

#include <cstdint>
#include <memory>

#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "sim/wire/end.h"
#include "sim/wire/link.h"

namespace cqrt::sim {

/// Null if the context has no such QP.
End* find_end(const soft::Device& device, std::uint32_t qp_number);

/// Takes the packets that the link has now, and uses the room that its peer has made.
void dispatch(soft::Device& device, const std::shared_ptr<Link>& link, soft::Followup& followup);

}  // namespace cqrt::sim
