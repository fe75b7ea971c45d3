#pragma once

// Handing a link's packets to their QPs. Every call needs the device's mutex.

#include <cstdint>
#include <memory>

#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "sim/wire/end.h"
#include "sim/wire/link.h"

namespace cqrt::sim {

/// Null if the context has no such QP.
End* find_end(const soft::Device& device, std::uint32_t qp_number);

/// Looks in the QP's link for the answers that it awaits, whatever the inbox says. A peer marks the
/// inbox last, when its program may have seen the request arrive and acted on that.
void take_awaited_answers(End& end, soft::Followup& followup);

/// Takes the packets that the link has now, and uses the room that its peer has made.
void dispatch(soft::Device& device, const std::shared_ptr<Link>& link, soft::Followup& followup);

}  // namespace cqrt::sim
