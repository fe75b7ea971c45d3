#include "cli/top/command.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <thread>

#include "cli/top/client.h"
#include "cli/top/json.h"
#include "cli/top/live.h"
#include "cli/top/output.h"
#include "runtime/base/text.h"

namespace cqrt::cli {
namespace {

constexpr top::Duration answer_limit = std::chrono::seconds(10);
constexpr unsigned queues_in_text = 20;

struct Arguments {
  std::string socket;
  std::string sort = "rate";
  double interval = 1;
  std::optional<unsigned> limit;
  bool once = false;
  bool json = false;
};

std::string list_of_orders() {
  std::string list;
  for (const std::string_view name : top::order_names) (list += list.empty() ? "" : ", ") += name;
  return list;
}

top::Order order_named(const std::string& name) {
  const auto* const found = std::ranges::find(top::order_names, name);
  if (found == top::order_names.end()) {
    throw UsageError("--sort " + detail::quote(name) + " is not known; use one of " +
                     list_of_orders());
  }
  return static_cast<top::Order>(found - top::order_names.begin());
}

top::Duration interval_of(double seconds) {
  if (seconds >= 0.01 && seconds <= 3600) {
    return std::chrono::round<top::Duration>(std::chrono::duration<double>(seconds));
  }
  throw UsageError("--interval is out of range; use 0.01 to 3600 seconds");
}

top::Report measure(const std::string& path, top::Duration interval) {
  top::Snapshot first = top::fetch_snapshot(path, answer_limit);
  try {
    const top::Time give_up = top::Clock::now() + interval + answer_limit;
    do {
      std::this_thread::sleep_for(interval);
      top::Snapshot second = top::fetch_snapshot(path, answer_limit);
      if (!top::same_moment(first, second)) return top::compare(&first, std::move(second));
    } while (top::Clock::now() < give_up);
  } catch (const Error& error) {
    if (!top::daemon_is_away(error)) throw;
    std::cerr << "cqrt: warning: the daemon went away after its first answer, so rates are "
                 "averages since its start\n";
  }
  return top::compare(nullptr, std::move(first));
}

int run(const Arguments& arguments) {
  if (arguments.socket.empty()) {
    throw UsageError("top needs a SOCKET: the path in the stats_socket key of the daemon's config");
  }
  const top::Duration interval = interval_of(arguments.interval);
  top::View view{.order = order_named(arguments.sort)};
  if (arguments.limit) view.queue_limit = *arguments.limit;

  if (arguments.json) {
    top::write_json(std::cout, measure(arguments.socket, interval), view.order, view.queue_limit);
    return exit_done;
  }
  const bool live = !arguments.once && top::output_is_a_terminal();
  if (const auto type = live ? top::choose_terminal_type() : std::nullopt) {
    top::watch(arguments.socket, interval, view, *type);
    return exit_done;
  }
  const top::Report report = measure(arguments.socket, interval);
  top::fit_to_output(view);
  view.height = top::unlimited;
  view.queue_limit = arguments.limit.value_or(queues_in_text);
  for (const top::Line& line : top::draw_screen(&report, view)) std::cout << line.text() << '\n';
  return exit_done;
}

}  // namespace

Command top_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "top",
      .summary = "Watch the cores and queues of a running daemon",
      .examples =
          "  cqrt top /run/blockd/cqrt.sock   # its config has `stats_socket: "
          "/run/blockd/cqrt.sock`\n"
          "  cqrt top cqrt.sock --once --sort delay --limit 5\n"
          "  cqrt top cqrt.sock --once --json | jq '.cores[] | select(.stalled)'\n"
          "In the live view, the first letter of a sort key chooses it, and q quits.",
      .options =
          {
              {"socket", "SOCKET", "The daemon's stats_socket", &arguments->socket},
              {"--sort", "KEY", "Order the queues by one of " + list_of_orders() + " (rate)",
               &arguments->sort},
              {"--interval", "SECONDS", "The time that rates are measured over (1)",
               &arguments->interval},
              {"--limit", "N", "Show at most N queues (what fits; 20 with --once; all with --json)",
               &arguments->limit},
              {"--once", "", "Print one report and exit, as when the output is no terminal",
               &arguments->once},
              {"--json", "", "Print one JSON object and exit", &arguments->json},
          },
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cqrt::cli
