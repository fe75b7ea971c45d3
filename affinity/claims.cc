// A claim is a POSIX read lock on one byte of a file in sysfs. That needs no right but to read it,
// writes nothing, and leaves nothing behind after a crash. The byte's offset says what is claimed.

#include "affinity/claims.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "affinity/cpu_list.h"

namespace cqrt::affinity {
namespace {

// Every release must agree with the others on these four.
/// Closing any fd of a file drops the process's locks on it, so this is one that nobody reads.
constexpr const char* board_path = "/sys/devices/system/cpu/uevent";
constexpr const char* turn_path = "/sys/devices/system/cpu";
/// Each CPU has two ranges of this size, the first for cores and the second for workers.
constexpr off_t range_bytes = off_t{1} << 16U;
/// The kernel would merge the locks of one process on bytes that touch.
constexpr off_t claim_stride = 2;

constexpr off_t board_bytes = 2 * range_bytes * max_cpus;
/// In CPU time. The kernel goes through all the locks to find each, and any user can make more.
constexpr std::chrono::milliseconds longest_search{500};
constexpr std::chrono::milliseconds between_tries{1};
constexpr std::chrono::seconds longest_wait_for_a_turn{1};

/// While it lives, no other runtime chooses CPUs, unless it has tired of waiting.
class Turn {
 public:
  Turn() : fd_(open(turn_path, O_RDONLY | O_CLOEXEC)) {
    const auto deadline = std::chrono::steady_clock::now() + longest_wait_for_a_turn;
    while (flock(fd_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(between_tries);
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (fd_ < 0) return;
    flock(fd_, LOCK_UN);  // A child that another thread has forked meanwhile would keep the lock.
    close(fd_);
  }

 private:
  int fd_;
};

/// The one fd that all the runtimes of a process must share, for the reason at `board_path`.
struct SharedFd {
  /// A mutex would stay locked in a child of fork(), which takes this from its parent instead.
  void lock() {
    // Acquire: pairs with the store in `unlock`.
    while (holder.exchange(getpid(), std::memory_order_acquire) == getpid()) {
      std::this_thread::sleep_for(between_tries);
    }
  }
  void unlock() { holder.store(0, std::memory_order_release); }

  std::atomic<pid_t> holder = 0;
  pid_t process = 0;
  unsigned users = 0;
  int fd = -1;
};

SharedFd& shared_fd() {
  static constinit SharedFd shared;
  return shared;
}

struct flock lock_on(int type, off_t start, off_t length) {
  struct flock lock {};
  lock.l_type = static_cast<short>(type);
  lock.l_whence = SEEK_SET;
  lock.l_start = start;
  lock.l_len = length;
  return lock;
}

bool set_lock(int fd, int type, off_t offset) {
  struct flock lock = lock_on(type, offset, 1);
  return fcntl(fd, F_SETLK, &lock) == 0;
}

std::chrono::nanoseconds cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// The process of each claim, by its offset.
std::map<off_t, pid_t> find_locks(int fd) {
  std::map<off_t, pid_t> found;
  std::vector<std::pair<off_t, off_t>> unsearched{{0, board_bytes}};
  for (const auto limit = cpu_time() + longest_search; !unsearched.empty() && cpu_time() < limit;) {
    const auto [begin, end] = unsearched.back();
    unsearched.pop_back();
    // The kernel names any one lock in the range. F_GETLK would pass over this process's own.
    struct flock lock = lock_on(F_WRLCK, begin, end - begin);
    if (end - begin < claim_stride || fcntl(fd, F_OFD_GETLK, &lock) != 0 ||
        lock.l_type == F_UNLCK) {
      continue;
    }
    if (lock.l_len == 1) found.emplace(lock.l_start, lock.l_pid);
    unsearched.emplace_back(begin, lock.l_start);
    if (lock.l_len != 0 && lock.l_len < end - lock.l_start) {
      unsearched.emplace_back(lock.l_start + lock.l_len, end);
    }
  }
  return found;
}

std::vector<Claim> to_claims(const std::map<off_t, pid_t>& locks) {
  std::vector<Claim> claims;
  for (const auto& [offset, process] : locks) {
    const auto range = static_cast<unsigned>(offset / range_bytes);
    Claim& claim = claims.emplace_back(Claim{.cpu = range / 2, .for_worker = range % 2 != 0});
    if (process > 0) claim.process = process;
  }
  return claims;
}

}  // namespace

Claims::Board::Board() : process_(getpid()) {
  SharedFd& shared = shared_fd();
  const std::lock_guard lock(shared);
  // A child may have closed the fd that it inherited, and given the number to another file.
  if (std::exchange(shared.process, process_) != process_) shared.users = 0;
  if (shared.users++ == 0 || shared.fd < 0) shared.fd = open(board_path, O_RDONLY | O_CLOEXEC);
  fd_ = shared.fd;
}

Claims::Board::~Board() {
  if (process_ != getpid()) return;
  SharedFd& shared = shared_fd();
  const std::lock_guard lock(shared);
  if (--shared.users == 0 && shared.fd >= 0) close(shared.fd);
}

int Claims::Board::fd() const { return process_ == getpid() ? fd_ : -1; }

std::vector<Claim> read_claims() { return to_claims(find_locks(Claims::Board().fd())); }

Claims::Claims(const Choose& choose) {
  const Turn turn;
  const int fd = board_.fd();
  std::map<off_t, pid_t> locks = find_locks(fd);
  for (const Claim& claim : choose(to_claims(locks))) {
    off_t offset = (off_t{claim.cpu} * 2 + (claim.for_worker ? 1 : 0)) * range_bytes;
    while (!locks.try_emplace(offset).second) offset += claim_stride;
    offsets_.push_back(offset);
  }
  // Last, since nothing would take them back after an exception.
  for (const off_t offset : offsets_) set_lock(fd, F_RDLCK, offset);
}

Claims::~Claims() {
  const int fd = board_.fd();
  for (const off_t offset : offsets_) set_lock(fd, F_UNLCK, offset);
}

}  // namespace cqrt::affinity
