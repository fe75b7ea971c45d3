#include "sim/wire/qp_numbers.h"

#include <cerrno>
#include <random>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::sim {

std::size_t QpNumbers::claim_block() {
  Socket listener;
  // From a random one, so that the numbers of a process that has ended seldom come back soon.
  const std::uint32_t start = std::random_device()() % last_block;
  for (std::uint32_t step = 0; step < last_block; ++step) {
    const std::uint32_t block = (start + step) % last_block + 1;
    int error = listener.bind(name_of(block));
    if (error == EADDRINUSE) continue;
    if (error == 0) error = listener.listen();
    if (error != 0) throw detail::make_error(error, "claiming QP numbers");
    blocks_.push_back({block, std::move(listener)});
    return blocks_.size() - 1;
  }
  throw detail::make_error(ENOMEM, "the fabric has no QP numbers left");
}

std::uint32_t QpNumbers::next_free(const soft::Device& device) {
  for (;;) {
    const std::size_t index = next_++ % (blocks_.size() * block_size);
    const std::uint32_t number =
        blocks_[index / block_size].number * block_size + index % block_size;
    if (device.find_qp(number) == nullptr) return number;
  }
}

}  // namespace cqrt::sim
