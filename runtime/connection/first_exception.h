#pragma once

#include <exception>

namespace cqrt::detail {

/// Keeps one callback that throws from costing the others their turn.
class FirstException {
 public:
  template <typename Callback>
  void contain(const Callback& callback) noexcept {
    try {
      callback();
    } catch (...) {
      if (!exception_) exception_ = std::current_exception();
    }
  }
  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::exception_ptr exception_;
};

}  // namespace cqrt::detail
