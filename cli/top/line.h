#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "cli/top/style.h"

namespace cqrt::top {

/// What the terminal can show.
struct Look {
  bool unicode = false;
  bool colour = false;
};

/// The terminal columns that printable UTF-8 takes.
std::size_t width_of(std::string_view text);

/// Any bytes as text that this terminal will show and not obey; the rest becomes \xNN.
std::string harmless(std::string_view text, Look look);

/// Printable text, with an ellipsis in its middle if it is wider than `width`. Names tend to differ
/// at their end.
std::string shortened(std::string_view text, std::size_t width, Look look);

struct Span {
  std::string text;
  Style style = Style::plain;
};

/// One line of the screen, which never grows past its width.
class Line {
 public:
  Line() = default;  ///< A blank one.
  Line(std::size_t width, Look look) : room_(width), look_(look) {}

  /// `text` must be printable.
  Line& add(std::string_view text, Style style = Style::plain);
  Line& add_spaces(std::size_t count, Style style = Style::plain) {
    return add(std::string(count, ' '), style);
  }

  [[nodiscard]] std::size_t room() const { return room_; }
  /// All are plain unless the look has colour.
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }
  /// The line as a report prints it: with ANSI codes for its styles, and without trailing blanks.
  [[nodiscard]] std::string text() const;

 private:
  std::vector<Span> spans_;
  std::size_t room_ = 0;
  Look look_;
};

}  // namespace cqrt::top
