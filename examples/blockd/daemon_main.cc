#include <cqrt/cqrt.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <stdexcept>

#include "examples/blockd/arguments.h"
#include "examples/blockd/disk.h"
#include "examples/blockd/log.h"
#include "examples/blockd/server.h"

namespace blockd {
namespace {

constexpr const char* usage = R"(Serves a file as a block device over RDMA.

  blockd FILE HOST:PORT [--config YAML] [--max-clients N]

  --config YAML    cqrt's cores; without it, one core with one worker
  --max-clients N  each locks up to 1.1 MiB of memory while it is busy (64)

There is no authentication: whoever can reach the address can read and write the file.
SIGTERM and SIGINT stop it cleanly, SIGHUP reads the config again, and SIGUSR1 logs its state.
)";

int take_signals() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGPIPE}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return example::checked(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd");
}

cqrt::Config load_config(const Arguments& arguments) {
  const std::optional<std::string> path = arguments.text("config");
  cqrt::Config config = path ? cqrt::Config::load(*path) : cqrt::Config{};
  if (config.cores.empty() && !config.all_cores) config.cores.push_back({.workers = 1});
  return config;
}

void reload_config(cqrt::Runtime& runtime, const Arguments& arguments) try {
  runtime.reconfigure(load_config(arguments));
  log("the config is reloaded");
} catch (const cqrt::Error& error) {
  log(std::string("the config is left as it was:\n") + error.what());
}

void serve_until_stopped(cqrt::Runtime& runtime, const Arguments& arguments, Disk& disk,
                         const sockaddr_storage& address, std::size_t max_clients,
                         const File& signals) {
  const cqrt::Core& control = runtime.cores().back();
  Server server(runtime, control, disk, address, max_clients);
  bool stop = false;
  const cqrt::Subscription watch = control.watch(signals.fd(), EPOLLIN, [&](std::uint32_t) {
    signalfd_siginfo signal{};
    if (read(signals.fd(), &signal, sizeof(signal)) < 0) return;
    if (signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT) stop = true;
    if (signal.ssi_signo == SIGHUP) reload_config(runtime, arguments);
    if (signal.ssi_signo == SIGUSR1) {
      log(std::to_string(server.clients()) + " clients, " +
          std::to_string(runtime.stats().queues.size()) + " queues, " + server.buffers());
    }
  });

  log("serving " + std::to_string(disk.size()) + " bytes on " + server.address());
  while (!stop && server.failure().empty()) server.turn();
  const std::string failure = stop ? "" : server.failure();
  server.stop();
  log("at exit, " + server.buffers());
  if (!failure.empty()) throw std::runtime_error(failure);
}

void run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {"config", "max-clients"});
  if (arguments.wants_help()) return void(std::cout << usage);
  if (arguments.words().size() != 2) {
    throw std::invalid_argument("name a file and the HOST:PORT to listen on; see --help");
  }
  const sockaddr_storage address = parse_address(arguments.words()[1]);
  const std::size_t max_clients = arguments.number("max-clients", 64, 1, 1'000'000);
  const File signals(take_signals());
  Disk disk(arguments.words()[0]);

  cqrt::Runtime runtime(load_config(arguments), {.host_cores = 1});
  if (std::ranges::all_of(runtime.cores(),
                          [](const auto& core) { return core.workers().empty(); })) {
    throw std::invalid_argument("file I/O needs a pool; add `workers: 1` to the config's cores");
  }
  serve_until_stopped(runtime, arguments, disk, address, max_clients, signals);
  if (disk.flush() != Status::ok) {
    throw std::runtime_error("the file could not be flushed; see the kernel log");
  }
  log("stopped");
}

}  // namespace
}  // namespace blockd

int main(int argc, char** argv) { return blockd::run_program("blockd", blockd::run, argc, argv); }
