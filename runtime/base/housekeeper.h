#pragma once

#include <functional>
#include <thread>

#include "runtime/base/services.h"

namespace cqrt::detail {

/// The thread for work that a core must not wait for. It serves `Services::housekeeping`, and
/// sleeps while that has nothing for it.
///
/// Thread: the runtime's owner's.
class Housekeeper {
 public:
  explicit Housekeeper(Services& services) : services_(services) {}

  /// `on_thread_start` runs first on the thread. Throws Error.
  void start(const std::function<void()>& on_thread_start);
  /// Delivers the remaining mails, and refuses later ones.
  void stop();

 private:
  void run();

  Services& services_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace cqrt::detail
