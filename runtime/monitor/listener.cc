#include "runtime/monitor/listener.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>

#include <cerrno>
#include <thread>

#include "runtime/monitor/inherited_socket.h"
#include "runtime/monitor/unix_socket.h"

namespace cqrt::detail {
namespace {

constexpr int backlog = 128;
constexpr const char* folder_cure =
    "set stats_socket to a path in a folder that exists and that this user may write to";

int open_folder_of(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1) + '.';
  const int fd = open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (const int error = errno; fd < 0) {
    throw call_failed(socket_label(path), "opening its folder", error, folder_cure);
  }
  return fd;
}

/// Two daemons that start together could both find the old socket stale, and the slower would
/// remove the faster's new one. Anybody can lock a folder, so this goes on without after a second.
class FolderLock {
 public:
  explicit FolderLock(const OwnedFd& folder)
      : fd_(openat(folder.get(), ".", O_RDONLY | O_CLOEXEC)) {
    for (int tries = 0; tries < 200 && fd_ >= 0; ++tries) {
      if (flock(fd_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (fd_ < 0) return;
    flock(fd_, LOCK_UN);  // A child forked meanwhile would keep it past the close.
    close(fd_);
  }

 private:
  int fd_;
};

}  // namespace

Listener::Listener(const std::string& path)
    : folder_(open_folder_of(path), "open"),
      name_(path.substr(path.rfind('/') + 1)),
      socket_(make_unix_socket(SOCK_STREAM)) {
  const auto check = [&path](int error, const char* call) {
    if (error != 0) throw call_failed(socket_label(path), call, error, folder_cure);
  };
  // bind gives the file the socket's own mode, so it is never open to others.
  check(fchmod(fd(), S_IRUSR | S_IWUSR) == 0 ? 0 : errno, "fchmod");
  int error = bind_to(socket_, path);
  if (error == EADDRINUSE) {
    const FolderLock lock(folder_);
    remove_if_stale(path);
    error = bind_to(socket_, path);
  }
  check(error, "bind");
  check(examine(file_) ? 0 : errno, "stat");
  check(listen(fd(), backlog) == 0 ? 0 : errno, "listen");
}

Listener::~Listener() {
  if (fork_.in_child()) return;
  // The open socket pins its inode, so no other file can have that number.
  struct stat file {};
  if (examine(file) && file.st_dev == file_.st_dev && file.st_ino == file_.st_ino) {
    unlinkat(folder_.get(), name_.c_str(), 0);
  }
}

bool Listener::examine(struct stat& file) const {
  return fstatat(folder_.get(), name_.c_str(), &file, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

void Listener::remove_if_stale(const std::string& path) const {
  struct stat file {};
  if (!examine(file)) return;
  if (!S_ISSOCK(file.st_mode)) {
    throw make_error(EEXIST, socket_label(path) +
                                 ": a file that is not a socket is there, and is left alone; "
                                 "remove it, or set stats_socket to another path");
  }
  // A datagram probe is refused only if nothing is bound to the file. Unlike a stream it also
  // notices an owner that does not listen yet, and the owner sees no connection.
  const int answer = connect_to(make_unix_socket(SOCK_DGRAM), path);
  const bool bound = answer == 0 || answer == EPROTOTYPE || answer == EPERM;
  if (bound && !inherited_from_the_dead(path)) {
    throw make_error(EADDRINUSE, socket_label(path) +
                                     ": a running process is using it; stop that one, or give "
                                     "each runtime a stats_socket of its own");
  }
  const char* const cure = "remove it if its owner has ended, or set stats_socket to another path";
  if (!bound && answer != ECONNREFUSED && answer != ENOENT) {
    throw call_failed(socket_label(path), "checking the socket that is there", answer, cure);
  }
  if (unlinkat(folder_.get(), name_.c_str(), 0) != 0 && errno != ENOENT) {
    const int error = errno;
    throw call_failed(socket_label(path), "removing the stale socket", error, cure);
  }
}

}  // namespace cqrt::detail
