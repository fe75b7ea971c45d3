#include "examples/blockd/copy.h"

#include <sys/stat.h>

#include <algorithm>
#include <stdexcept>

#include "examples/blockd/file.h"
#include "examples/checked.h"

namespace blockd {
namespace {

using example::checked;

/// Stops short only at the end of the file.
std::uint32_t fill(const File& file, const std::string& path, std::span<std::byte> buffer) {
  std::uint32_t filled = 0;
  for (int count = 1; count != 0 && filled < buffer.size(); filled += count) {
    count = checked(static_cast<int>(read(file.fd(), &buffer[filled], buffer.size() - filled)),
                    "cannot read " + path);
  }
  return filled;
}

void drain(const File& file, const std::string& path, std::span<const std::byte> data) {
  while (!data.empty()) {
    data = data.subspan(checked(static_cast<int>(write(file.fd(), data.data(), data.size())),
                                "cannot write " + path));
  }
}

}  // namespace

void put(Client& client, const std::string& path, std::uint64_t offset) {
  const File file(path, O_RDONLY);
  const std::uint64_t room = client.disk_size() - offset;
  struct stat facts {};
  checked(fstat(file.fd(), &facts), "cannot examine " + path);
  if (static_cast<std::uint64_t>(facts.st_size) > room) {
    throw std::invalid_argument(path + " has " + std::to_string(facts.st_size) +
                                " bytes and only " + std::to_string(room) +
                                " fit; nothing was written");
  }

  std::uint64_t sent = 0;
  std::uint64_t answered = 0;
  for (;; ++sent) {
    if (sent - answered == max_depth) require_ok(client.finish(answered++ % max_depth));
    const unsigned slot = sent % max_depth;
    const std::uint32_t length = fill(file, path, client.data(slot));
    if (length == 0) break;
    client.submit(client.request(slot, Command::write, offset, length));
    offset += length;
  }
  // A flush covers only the writes that were answered before it.
  while (answered < sent) require_ok(client.finish(answered++ % max_depth));
  client.submit(client.request(0, Command::flush));
  require_ok(client.finish(0));
}

void get(Client& client, const std::string& path, std::uint64_t offset, std::uint64_t length) {
  const File file(path, O_WRONLY | O_CREAT | O_TRUNC);
  const std::uint64_t pieces = length / max_length + (length % max_length != 0 ? 1 : 0);
  const auto size_of = [length](std::uint64_t piece) {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(max_length, length - piece * max_length));
  };
  for (std::uint64_t asked = 0, saved = 0; saved < pieces; ++saved) {
    for (; asked < pieces && asked - saved < max_depth; ++asked) {
      client.submit(client.request(asked % max_depth, Command::read, offset + asked * max_length,
                                   size_of(asked)));
    }
    require_ok(client.finish(saved % max_depth));
    drain(file, path, client.data(saved % max_depth).first(size_of(saved)));
  }
}

}  // namespace blockd
