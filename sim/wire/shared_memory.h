#pragma once

#include <cstddef>
#include <memory>

#include "runtime/base/owned_fd.h"

namespace cqrt::sim {

/// A new file of zeros that has no name, and whose size nobody can change. Throws Error.
std::unique_ptr<detail::OwnedFd> make_shared_file(std::size_t size);

/// Throws Error unless the file is one of those, since an access past its end would be fatal.
std::shared_ptr<void> map_shared_file(const detail::OwnedFd& file, std::size_t size);

/// A peer can write anything to the result, at any time.
template <typename Layout>
std::shared_ptr<Layout> map_shared(const detail::OwnedFd& file) {
  return std::static_pointer_cast<Layout>(map_shared_file(file, sizeof(Layout)));
}

}  // namespace cqrt::sim
