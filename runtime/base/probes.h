#pragma once

// USDT probes of the provider "cqrt". Each is one nop until a tracer attaches. docs/operating.md
// promises their names and arguments.

#include <sys/sdt.h>

#include <cstdint>

namespace cqrt::detail::probe {

/// gold's --gc-sections fails on the note of a probe whose function it has dropped. This refers to
/// the function from a section that is always retained, and adds no instruction.
[[gnu::always_inline]] inline void keep_function() {
  asm volatile(
      "1: .pushsection .rodata.cqrt_probes, \"aR?\", %%progbits\n"
      ".long 1b - .\n"
      ".popsection" ::);
}

/// A core or a worker has stopped sleeping.
[[gnu::always_inline]] inline void wake() {
  keep_function();
  STAP_PROBE(cqrt, wake);
}

/// A poll has found entries. `batch` is an address that the handler's probes repeat.
[[gnu::always_inline]] inline void poll(const std::uint64_t& queue, const char* name,
                                        const void* batch) {
  keep_function();
  STAP_PROBE3(cqrt, poll, queue, name, batch);
}

[[gnu::always_inline]] inline void handler_start(const std::uint64_t& queue, const void* batch) {
  keep_function();
  STAP_PROBE2(cqrt, handler_start, queue, batch);
}

[[gnu::always_inline]] inline void handler_end(const std::uint64_t& queue) {
  keep_function();
  STAP_PROBE1(cqrt, handler_end, queue);
}

[[gnu::always_inline]] inline void loan_start(std::uint64_t queue) {
  keep_function();
  STAP_PROBE1(cqrt, loan_start, queue);
}

[[gnu::always_inline]] inline void loan_end(std::uint64_t queue) {
  keep_function();
  STAP_PROBE1(cqrt, loan_end, queue);
}

[[gnu::always_inline]] inline void close_start(std::uint64_t queue) {
  keep_function();
  STAP_PROBE1(cqrt, close_start, queue);
}

[[gnu::always_inline]] inline void close_end(std::uint64_t queue) {
  keep_function();
  STAP_PROBE1(cqrt, close_end, queue);
}

}  // namespace cqrt::detail::probe
