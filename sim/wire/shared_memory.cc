// Contexts exchange packets through shared rings, since containers often forbid process_vm_writev.
// So only the owner of a region ever touches that region.

#include "sim/wire/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::sim {
namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

std::unique_ptr<detail::OwnedFd> make_shared_file(std::size_t size) {
  auto file = std::make_unique<detail::OwnedFd>(
      memfd_create("cqrt-sim", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  if (ftruncate(file->get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file->get(), F_ADD_SEALS, seals) != 0) {
    throw detail::make_error(errno, "sizing shared memory");
  }
  return file;
}

std::shared_ptr<void> map_shared_file(const detail::OwnedFd& file, std::size_t size) {
  const int found = fcntl(file.get(), F_GET_SEALS);
  struct stat status {};
  if (found < 0 || (found & seals) != seals || fstat(file.get(), &status) != 0 ||
      std::cmp_not_equal(status.st_size, size)) {
    throw detail::make_error(EPROTO, "a peer's shared memory is not sealed at the right size");
  }
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) throw detail::make_error(errno, "mmap");
  return {memory, [size](void* mapped) { munmap(mapped, size); }};
}

}  // namespace cqrt::sim
