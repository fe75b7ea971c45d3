#include "examples/blockd/disk.h"

#include <sys/file.h>

#include <cerrno>
#include <stdexcept>

namespace blockd {
namespace {

template <typename Call>
Status transfer_all(Call call, int fd, std::uint64_t offset, std::span<std::byte> data) {
  while (!data.empty()) {
    const ssize_t count = call(fd, data.data(), data.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && (errno == ENOSPC || errno == EDQUOT)) return Status::no_space;
    if (count <= 0) return Status::io_error;  // Zero: somebody has shortened the file.
    offset += count;
    data = data.subspan(count);
  }
  return Status::ok;
}

}  // namespace

Disk::Disk(const std::string& path) : file_(path, O_RDWR) {
  if (flock(file_.fd(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw std::runtime_error(path + " is locked; stop the blockd that is serving it");
  }
  const off_t end = lseek(file_.fd(), 0, SEEK_END);
  if (end <= 0) {
    throw std::runtime_error(path + " has no size; give it one, as with `truncate -s 1G`");
  }
  size_ = end;
}

Status Disk::check(const Request& request) const {
  if (request.reserved != 0) return Status::malformed;
  switch (request.command) {
    case Command::flush:
      return request.length == 0 && request.offset == 0 ? Status::ok : Status::malformed;
    case Command::read:
    case Command::write:
      if (request.length == 0 || request.length > max_length) return Status::malformed;
      // Not offset + length, which can wrap.
      if (request.offset > size_ || request.length > size_ - request.offset) {
        return Status::out_of_range;
      }
      return Status::ok;
  }
  return Status::malformed;
}

Status Disk::carry_out(const Request& request, std::span<std::byte, max_length> buffer) {
  const std::span data = buffer.first(request.length);
  if (request.command == Command::flush) return flush();
  if (request.command == Command::read) {
    return transfer_all(pread, file_.fd(), request.offset, data);
  }
  return transfer_all(pwrite, file_.fd(), request.offset, data);
}

Status Disk::flush() {
  // Linux reports a failed write-back to one caller only, and then forgets the data.
  const std::lock_guard lock(flush_mutex_);
  if (fdatasync(file_.fd()) != 0) flush_failed_ = true;
  return flush_failed_ ? Status::io_error : Status::ok;
}

}  // namespace blockd
