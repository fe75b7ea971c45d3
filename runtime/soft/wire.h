#pragma once

// What a device needs of a wire to other contexts and processes. sim/ has the wire itself.

#include <infiniband/verbs.h>

#include <memory>

#include "runtime/soft/followup.h"

namespace cqrt::soft {

class Qp;

/// One QP's end of the wire. It carries out the QP's waiting sends, and its peer's requests.
///
/// Thread: every call needs the device's mutex.
class WireEnd {
 public:
  WireEnd() = default;
  WireEnd(const WireEnd&) = delete;
  WireEnd& operator=(const WireEnd&) = delete;
  virtual ~WireEnd() = default;

  /// Sees a modify before it takes effect, and may refuse it with an errno value.
  virtual int modify(const ibv_qp_attr& attributes, int mask) = 0;
  /// Does what has become possible. Needs the QP's send lock too.
  virtual void advance(Followup& followup) = 0;
  /// Forgets the connection.
  virtual void reset() = 0;
};

class Wire {
 public:
  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;

  /// Gives a new QP its number and its end. Needs the device's mutex. Throws std::system_error.
  virtual std::unique_ptr<WireEnd> attach(Qp& qp) = 0;

 protected:
  ~Wire() = default;
};

}  // namespace cqrt::soft
