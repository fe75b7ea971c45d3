#include "cli/top/output.h"

#include <curses.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <term.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "runtime/base/text.h"

namespace cqrt::top {
namespace {

/// Nearly every terminal obeys this one's codes, and over ssh a host often lacks the exact entry.
constexpr const char* usual_type = "xterm";

enum class Ability { unknown, prints, draws };

Ability ability_of(const std::string& type) {
  int found = 0;
  if (setupterm(type.c_str(), STDOUT_FILENO, &found) != OK) {
    return found == 1 ? Ability::prints : Ability::unknown;  // It refuses a hardcopy terminal.
  }
  const bool moves_cursor = cursor_address != nullptr;
  del_curterm(cur_term);
  return moves_cursor ? Ability::draws : Ability::prints;
}

std::string environment(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread.
  return value == nullptr ? "" : value;
}

/// It goes by the name, because over ssh the user's locale is often not installed.
bool locale_is_utf8() {
  for (const char* const name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const std::string value = environment(name);
    if (value.empty()) continue;
    return strcasestr(value.c_str(), "utf-8") != nullptr ||
           strcasestr(value.c_str(), "utf8") != nullptr;
  }
  return false;
}

}  // namespace

bool output_is_a_terminal() { return isatty(STDOUT_FILENO) == 1; }

void fit_to_output(View& view) {
  view.look = {.unicode = locale_is_utf8()};
  if (!output_is_a_terminal()) return;
  view.look.colour = environment("TERM") != "dumb" && environment("NO_COLOR").empty();
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  // A serial line has no size.
  view.width = size.ws_col == 0 ? 80 : size.ws_col;
  view.height = size.ws_row == 0 ? 24 : size.ws_row;
}

std::optional<std::string> choose_terminal_type() {
  std::string type = environment("TERM");
  const Ability ability = type == "dumb" ? Ability::prints : ability_of(type);
  if (ability == Ability::draws) return type;

  const std::string warning = "cqrt: warning: TERM is " + detail::quote(type);
  if (ability == Ability::prints) {
    std::cerr << warning
              << ", which cannot move its cursor, so this is one report; set TERM to your "
                 "terminal's type for the live view, or pass --once\n";
    return std::nullopt;
  }
  if (ability_of(usual_type) == Ability::draws) {
    std::cerr << warning << ", which terminfo does not know, so this draws as on " << usual_type
              << "; set TERM to a known type, or install its entry (Debian: ncurses-term)\n";
    return usual_type;
  }
  std::cerr << warning << ", and terminfo knows neither that nor " << usual_type
            << ", so this is one report; install the terminfo data (Debian: ncurses-base)\n";
  return std::nullopt;
}

}  // namespace cqrt::top
