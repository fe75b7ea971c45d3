#include <csignal>
#include <iostream>
#include <stdexcept>

#include "examples/blockd/arguments.h"
#include "examples/blockd/client.h"
#include "examples/blockd/copy.h"
#include "examples/blockd/load.h"

namespace blockd {
namespace {

constexpr const char* usage = R"(A client for blockd.

  blockctl HOST:PORT size      prints the size of the disk in bytes
  blockctl HOST:PORT put FILE  copies FILE to the disk, and flushes
  blockctl HOST:PORT get FILE  copies the disk to FILE
  blockctl HOST:PORT load      makes random requests, and prints IOPS and latency

  --offset BYTES      where on the disk to start (0)
  --length BYTES      get and load: how much of the disk (all the rest)
  --timeout SECONDS   how long to wait for any one answer (30)
  --seconds N         load: how long (5)
  --depth N           load: requests in flight, up to 16 (16)
  --block-size BYTES  load: up to 64K (4K)
  --writes PERCENT    load: the share of writes, which destroy the data in the range (0)

Numbers may end in K, M, G or T, for powers of 1024.
)";

void check_usage(const Arguments& arguments) {
  const std::vector<std::string>& words = arguments.words();
  const auto is = [&](const char* command, std::size_t count) {
    return words.size() == count && words[1] == command;
  };
  if (is("size", 2)) return arguments.allow_only({"timeout"});
  if (is("put", 3)) return arguments.allow_only({"timeout", "offset"});
  if (is("get", 3)) return arguments.allow_only({"timeout", "offset", "length"});
  if (is("load", 2)) return;
  throw std::invalid_argument("name a HOST:PORT and size, put FILE, get FILE or load; see --help");
}

void run(int argc, char** argv) {
  const Arguments arguments(
      argc, argv, {"offset", "length", "timeout", "seconds", "depth", "block-size", "writes"});
  if (arguments.wants_help()) return void(std::cout << usage);
  check_usage(arguments);
  constexpr std::uint64_t week = 7 * 24 * 3600;
  Load load{
      .block_size = static_cast<std::uint32_t>(arguments.number("block-size", 4096, 1, max_length)),
      .depth = static_cast<unsigned>(arguments.number("depth", max_depth, 1, max_depth)),
      .write_percent = static_cast<unsigned>(arguments.number("writes", 0, 0, 100)),
      .time = std::chrono::seconds(arguments.number("seconds", 5, 1, week)),
  };

  // Soft-iWARP writes to its socket inside ibv_post_send, and the daemon may have closed that.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const std::vector<std::string>& words = arguments.words();
  Client client(words[0], std::chrono::seconds(arguments.number("timeout", 30, 1, week)));
  load.offset = arguments.number("offset", 0, 0, client.disk_size());
  const std::uint64_t rest = client.disk_size() - load.offset;
  load.length = arguments.number("length", rest, 0, rest);

  if (words[1] == "size") std::cout << client.disk_size() << '\n';
  if (words[1] == "put") put(client, words[2], load.offset);
  if (words[1] == "get") get(client, words[2], load.offset, load.length);
  if (words[1] == "load") run_load(client, load);
}

}  // namespace
}  // namespace blockd

int main(int argc, char** argv) { return blockd::run_program("blockctl", blockd::run, argc, argv); }
