#pragma once

#include <cqrt/cqrt_c.h>

namespace cqrt::detail::c {

/// A C caller cannot see a std::function being destroyed. Callbacks share one of these, which tells
/// it.
///
/// Thread: the registering call holds a share while it calls `release_with`, and the shared_ptr's
/// count orders that before the destructor.
class UserData {
 public:
  explicit UserData(void* pointer) : pointer_(pointer) {}
  UserData(const UserData&) = delete;
  UserData& operator=(const UserData&) = delete;

  ~UserData() {
    try {
      if (release_ != nullptr) release_(pointer_);
    } catch (...) {
      // A C++ host's callback threw, and the runtime that would log it may be gone.
    }
  }

  [[nodiscard]] void* get() const { return pointer_; }
  /// Once the call can no longer fail: a failed call leaves the pointer with its caller.
  void release_with(cqrt_callback release) { release_ = release; }

 private:
  void* const pointer_;
  cqrt_callback release_ = nullptr;
};

}  // namespace cqrt::detail::c
