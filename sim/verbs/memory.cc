// PDs and memory regions.

#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "runtime/soft/control.h"
#include "runtime/soft/conventions.h"
#include "sim/fabric/guarded.h"
#include "sim/wire/parts.h"

namespace cqrt::sim {
namespace {

constexpr unsigned known_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
    IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
constexpr unsigned missing_access = IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND;

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which only newer C libraries name.
constexpr int populate_read = 22;
constexpr int populate_write = 23;

/// Faults the pages in, as pinning them would, so that a peer's access to the region cannot fault.
/// Linux before 5.14 cannot tell.
bool is_usable(const ibv_mr& region, unsigned access) {
  const int advice = (access & IBV_ACCESS_LOCAL_WRITE) != 0 ? populate_write : populate_read;
  const std::uint64_t skew = address_of(region.addr) % getpagesize();
  void* const start = soft::at_address<void>(address_of(region.addr) - skew);
  return region.length == 0 || madvise(start, region.length + skew, advice) == 0 ||
         madvise(start, 0, advice) != 0;
}

int register_region(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                    unsigned access, ibv_mr*& region) {
  if ((access & ~(known_access | missing_access)) != 0) return EINVAL;
  if ((access & missing_access) != 0 || iova != address_of(address)) return EOPNOTSUPP;
  if (const int error = soft::reg_mr(pd, address, length, access, region)) return error;
  if (is_usable(*region, access)) return 0;
  soft::dereg_mr(region);
  return EFAULT;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  ibv_pd* pd = nullptr;
  return soft::as_pointer(soft::alloc_pd(context, pd), pd);
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return soft::as_errno_value(guarded([pd] { return soft::dealloc_pd(pd); }));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  ibv_mr* region = nullptr;
  return soft::as_pointer(register_region(pd, address, length, iova, access, region), region);
}

ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                         int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, address_of(address), access);
}

int ibv_rereg_mr(ibv_mr* /*region*/, int /*flags*/, ibv_pd* /*pd*/, void* /*address*/,
                 std::size_t /*length*/, int /*access*/) {
  errno = EOPNOTSUPP;
  return IBV_REREG_MR_ERR_INPUT;  // The code which says that the region is as it was.
}

int ibv_dereg_mr(ibv_mr* region) {
  return soft::as_errno_value(guarded([region] { return soft::dereg_mr(region); }));
}

// Nothing is pinned, so a fork needs no care.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void* /*address*/, std::size_t /*length*/) { return 0; }
int ibv_dofork_range(void* /*address*/, std::size_t /*length*/) { return 0; }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim
