#include "cli/top/live.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "cli/top/client.h"
#include "cli/top/figures.h"
#include "cli/top/output.h"
#include "cli/top/terminal.h"

namespace cqrt::top {
namespace {

constexpr Duration answer_limit = std::chrono::seconds(3);
/// Until there are two snapshots to compare, the next is taken early.
constexpr Duration first_interval = std::chrono::milliseconds(200);

struct Quit {};

class LiveView {
 public:
  LiveView(std::string path, View view, const std::string& terminal_type)
      : path_(std::move(path)), view_(std::move(view)), terminal_(terminal_type, view_.look) {}

  /// Ends only by an exception.
  void run(Duration interval) {
    draw();
    while (true) {
      const bool settled = refresh();
      draw();
      const Time next = Clock::now() + (settled ? interval : std::min(interval, first_interval));
      while (Clock::now() < next) wait(-1, next);
    }
  }

 private:
  /// Returns whether the report now covers an interval.
  bool refresh() {
    try {
      Snapshot snapshot = fetch_snapshot(path_, answer_limit,
                                         [this](int fd, Time deadline) { wait(fd, deadline); });
      const Snapshot* const before = report_ ? report_->snapshot.get() : nullptr;
      if (before == nullptr || !same_moment(*before, snapshot)) {
        report_ = compare(before, std::move(snapshot));
      }
      last_answer_ = Clock::now();
      view_.trouble.clear();
      return report_->interval != report_->snapshot->uptime;
    } catch (const Error& error) {
      if (!daemon_is_away(error)) throw;
      view_.trouble = describe(error);
      return false;
    }
  }

  [[nodiscard]] std::string describe(const Error& error) const {
    if (!report_) return std::string("Waiting for ") + error.what();
    const auto age = std::chrono::floor<std::chrono::seconds>(Clock::now() - last_answer_);
    return std::string(error.code() == std::errc::timed_out ? "The daemon does not answer."
                                                            : "The daemon has gone.") +
           " Waiting for it; these figures are " +
           (age.count() < 60 ? std::to_string(age.count()) + 's' : short_time(age)) + " old.";
  }

  void wait(int fd, Time deadline) {
    const Terminal::Input input = terminal_.wait(fd, deadline);
    if (input.quit) throw Quit();
    for (const char key : input.keys) press(std::tolower(static_cast<unsigned char>(key)));
    if (input.redraw) draw();
  }

  void press(int key) {
    if (key == 'q') throw Quit();
    for (std::size_t index = 0; index < order_names.size(); ++index) {
      if (key == order_names.at(index).front()) view_.order = static_cast<Order>(index);
    }
  }

  void draw() {
    fit_to_output(view_);
    Terminal::show(draw_screen(report_ ? &*report_ : nullptr, view_), view_);
  }

  std::string path_;
  View view_;
  std::optional<Report> report_;
  Time last_answer_;
  Terminal terminal_;
};

}  // namespace

void watch(const std::string& path, Duration interval, View view,
           const std::string& terminal_type) {
  fit_to_output(view);
  try {
    LiveView(path, std::move(view), terminal_type).run(interval);
  } catch (const Quit&) {
    // The one way out from inside a fetch.
  }
}

}  // namespace cqrt::top
