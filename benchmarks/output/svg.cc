#include "benchmarks/output/svg.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "benchmarks/output/grid.h"
#include "benchmarks/output/markup.h"

namespace cqrt::bench {
namespace {

constexpr double width = 640;
constexpr double height = 360;
constexpr double left = 68;
constexpr double right = width - 156;
constexpr double top = 64;
constexpr double bottom = height - 48;
constexpr std::string_view ink = "#1f2328";
constexpr std::string_view faint_ink = "#656d76";

struct Look {
  std::string_view subject;
  std::string_view colour;
  std::string_view marker;  // A path around the origin.
};

constexpr std::string_view circle = "M-5,0a5,5 0 1 0 10,0a5,5 0 1 0 -10,0";
constexpr std::string_view square = "M-4.5,-4.5h9v9h-9z";
constexpr std::string_view diamond = "M0,-6.5l6.5,6.5l-6.5,6.5l-6.5,-6.5z";
constexpr std::string_view up = "M0,-6l6,11h-12z";
constexpr std::string_view down = "M0,6l6,-11h-12z";

// cqrt is in cool colours and the baselines in warm ones. The markers differ too, for readers who
// cannot tell the colours apart. The last is for any other subject.
constexpr auto looks = std::to_array<Look>({
    {"cqrt", "#0059b3", circle},
    {"cqrt-event", "#56b4e9", diamond},
    {"cqrt-busy", "#7a5cc4", down},
    {"cqrt-pool", "#009e73", up},
    {"cqrt-movable", "#00868b", diamond},
    {"cqrt-direct", "#3fb8af", down},
    {"placed", "#e07b39", square},
    {"raw", "#d55e00", square},
    {"manpage", "#e6a800", square},
    {"sweep", "#b03a2e", down},
    {"thread-per-cq", "#cc79a7", up},
    {"task-per-completion", "#8c6d31", diamond},
    {"", "#777777", circle},
});

const Look& look_of(const Series& series) {
  return *std::find_if(looks.begin(), looks.end() - 1,
                       [&series](const Look& look) { return look.subject == series.name; });
}

/// Maps values to pixels, between round ends that take in every value.
class Scale {
 public:
  Scale(const std::vector<double>& values, bool logarithmic, double from, double to)
      : logarithmic_(logarithmic), from_(from), to_(to) {
    double least = std::numeric_limits<double>::max();
    double most = 0;
    for (const double value : values) {
      if (value <= 0 || !std::isfinite(value)) continue;
      least = std::min(least, value);
      most = std::max(most, value);
    }
    if (most == 0) least = most = 1;
    if (logarithmic) {
      const int first = static_cast<int>(std::floor(std::log10(least)));
      constexpr double slack = 1.02;  // A CPU at 100.1% is not worth another decade.
      const int last = std::max(first + 1, static_cast<int>(std::ceil(std::log10(most / slack))));
      for (int power = first; power <= last; ++power) ticks_.push_back(std::pow(10, power));
      return;
    }
    constexpr double headroom = 1.06;  // For the labels above bars.
    const double decade = std::pow(10, std::floor(std::log10(most * headroom)));
    const double leading = most * headroom / decade;
    double step = 2 * decade;
    if (leading <= 6) step = decade;
    if (leading <= 3) step = decade / 2;
    const int steps = static_cast<int>(std::ceil(most * headroom / step));
    for (int tick = 0; tick <= steps; ++tick) ticks_.push_back(tick * step);
  }

  [[nodiscard]] const std::vector<double>& ticks() const { return ticks_; }

  /// What the scale cannot show, such as zero on a logarithmic one, goes to its end.
  [[nodiscard]] double pixel(double value) const {
    const double least = ticks_.front();
    const double most = ticks_.back();
    value = std::isnan(value) ? least : std::clamp(value, least, most);
    const double share =
        logarithmic_ ? std::log(value / least) / std::log(most / least) : value / most;
    return from_ + share * (to_ - from_);
  }

 private:
  bool logarithmic_;
  double from_;
  double to_;
  std::vector<double> ticks_;
};

std::string pixels(double value) { return format_round_number(std::round(value * 10) / 10); }

struct Attribute {
  Attribute(std::string_view name, std::string_view text) : name(name), value(text) {}
  Attribute(std::string_view name, double number) : name(name), value(pixels(number)) {}

  std::string_view name;
  std::string value;
};

/// `content` is markup already.
std::string element(std::string_view name, std::initializer_list<Attribute> attributes,
                    std::string_view content = {}) {
  std::string markup = std::string("<").append(name);
  for (const Attribute& attribute : attributes) {
    markup.append(" ").append(attribute.name).append("=\"");
    markup.append(escape_markup(attribute.value)).append("\"");
  }
  if (content.empty()) return markup.append("/>\n");
  return markup.append(">").append(content).append("</").append(name).append(">\n");
}

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = ink, double size = 12) {
  return element(
      "text", {{"x", x}, {"y", y}, {"text-anchor", anchor}, {"fill", colour}, {"font-size", size}},
      escape_markup(text));
}

std::string line(double x1, double y1, double x2, double y2, std::string_view colour,
                 double thickness = 1) {
  return element("line", {{"x1", x1},
                          {"y1", y1},
                          {"x2", x2},
                          {"y2", y2},
                          {"stroke", colour},
                          {"stroke-width", thickness}});
}

std::string translation(double x, double y) {
  return "translate(" + pixels(x) + " " + pixels(y) + ")";
}

std::string marker(const Look& look, double x, double y, std::string_view tooltip = {}) {
  return element("path",
                 {{"d", look.marker},
                  {"transform", translation(x, y)},
                  {"fill", look.colour},
                  {"fill-opacity", 0.9},
                  {"stroke", "white"}},
                 tooltip);
}

std::vector<double> values_of(const Chart& chart, std::initializer_list<double Point::*> fields) {
  std::vector<double> values;
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      for (const auto field : fields) values.push_back(point.*field);
    }
  }
  return values;
}

class Drawing {
 public:
  explicit Drawing(const Chart& chart)
      : chart_(chart),
        x_scale_(values_of(chart, {&Point::x}), /*logarithmic=*/true, left + 12, right - 12),
        y_scale_(values_of(chart, {&Point::low, &Point::high}), !has_bars(), bottom, top) {}

  [[nodiscard]] std::string draw() const {
    std::string markup = element("title", {}, escape_markup(chart_.title));
    markup += element("rect", {{"width", width}, {"height", height}, {"fill", "white"}});
    markup +=
        element("g", {{"font-weight", "bold"}}, label(16, 24, "start", chart_.title, ink, 15));
    markup += label(16, 42, "start", chart_.caption, faint_ink, 11);
    markup += axes();
    for (std::size_t place = 0; place < chart_.series.size(); ++place) {
      markup += has_bars() ? bars(place) : points(chart_.series[place]);
      markup += legend_entry(place);
    }
    const auto has_note = [](const Series& series) { return series.has_note; };
    if (std::any_of(chart_.series.begin(), chart_.series.end(), has_note)) {
      markup += label(right + 12, bottom, "start", "* see the table's notes", faint_ink, 11);
    }
    return markup;
  }

 private:
  [[nodiscard]] bool has_bars() const { return chart_.style == Chart::Style::bars; }
  [[nodiscard]] double category_width() const {
    return (right - left) / static_cast<double>(chart_.categories.size());
  }
  [[nodiscard]] double x_pixel(double x) const {
    return chart_.categories.empty() ? x_scale_.pixel(x) : left + (x + 0.5) * category_width();
  }

  [[nodiscard]] std::string axes() const {
    constexpr std::string_view grid_colour = "#e4e7eb";
    std::string markup;
    for (const double tick : y_scale_.ticks()) {
      const double y = y_scale_.pixel(tick);
      markup += line(left, y, right, y, grid_colour);
      markup += label(left - 6, y + 4, "end", format_round_number(tick), faint_ink, 11);
    }
    if (chart_.categories.empty()) {
      for (const double tick : x_scale_.ticks()) {
        markup += line(x_pixel(tick), top, x_pixel(tick), bottom, grid_colour);
        markup +=
            label(x_pixel(tick), bottom + 18, "middle", format_round_number(tick), faint_ink, 11);
      }
    }
    for (std::size_t place = 0; place < chart_.categories.size(); ++place) {
      markup += label(x_pixel(static_cast<double>(place)), bottom + 18, "middle",
                      chart_.categories[place]);
    }
    markup += line(left, bottom, right, bottom, faint_ink);
    markup += label((left + right) / 2, bottom + 38, "middle", chart_.x_title);
    return markup + element("g",
                            {{"transform", translation(18, (top + bottom) / 2) + " rotate(-90)"}},
                            label(0, 0, "middle", chart_.y_title));
  }

  [[nodiscard]] std::string legend_entry(std::size_t place) const {
    const Series& series = chart_.series[place];
    Look look = look_of(series);
    if (has_bars()) look.marker = square;
    const double y = top + 8 + 20 * static_cast<double>(place);
    return marker(look, right + 18, y) +
           label(right + 30, y + 4, "start", series.name + (series.has_note ? " *" : ""));
  }

  static std::string tooltip(const Series& series, const Point& point) {
    return element(
        "title", {},
        escape_markup(series.name + ": " + format_number(point.y) + " (" +
                      format_number(point.low) + " to " + format_number(point.high) + ")"));
  }

  [[nodiscard]] std::string bars(std::size_t place) const {
    const Series& series = chart_.series[place];
    const auto count = static_cast<double>(chart_.series.size());
    const double bar_width = std::min(0.8 * category_width() / count, 56.0);
    std::string markup;
    for (const Point& point : series.points) {
      const double x =
          x_pixel(point.x) + (static_cast<double>(place) + 0.5 - count / 2) * bar_width;
      const double y = y_scale_.pixel(point.y);
      const double high = y_scale_.pixel(point.high);
      markup += element("rect",
                        {{"x", x - 0.46 * bar_width},
                         {"y", y},
                         {"width", 0.92 * bar_width},
                         {"height", bottom - y},
                         {"fill", look_of(series).colour}},
                        tooltip(series, point));
      markup += line(x, y_scale_.pixel(point.low), x, high, ink);
      markup += label(x, high - 4, "middle", format_number(point.y), ink, 11);
    }
    return markup;
  }

  [[nodiscard]] std::string points(const Series& series) const {
    const Look& look = look_of(series);
    std::string lines;
    std::string markers;
    const Point* previous = nullptr;
    for (const Point& point : series.points) {
      const double x = x_pixel(point.x);
      const double y = y_scale_.pixel(point.y);
      if (previous != nullptr && chart_.style == Chart::Style::lines) {
        lines += line(x_pixel(previous->x), y_scale_.pixel(previous->y), x, y, look.colour, 2);
      }
      lines += line(x, y_scale_.pixel(point.low), x, y_scale_.pixel(point.high), look.colour);
      markers += marker(look, x, y, tooltip(series, point));
      previous = &point;
    }
    return lines + markers;
  }

  const Chart& chart_;
  Scale x_scale_;
  Scale y_scale_;
};

}  // namespace

std::string draw_svg(const Chart& chart) {
  return element("svg",
                 {{"xmlns", "http://www.w3.org/2000/svg"},
                  {"id", chart.id},
                  {"role", "img"},
                  {"width", width},
                  {"height", height},
                  {"viewBox", "0 0 " + pixels(width) + " " + pixels(height)},
                  {"font-family", "system-ui, sans-serif"}},
                 Drawing(chart).draw());
}

}  // namespace cqrt::bench
