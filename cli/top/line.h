#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace cqrt::top {

/// What the terminal can show.
struct Look {
  bool unicode = false;
  bool colour = false;
};

enum class Style { plain, bold, dim, heading, chosen, working, spinning, warning, alarm };

/// The terminal columns that printable UTF-8 takes.
std::size_t width_of(std::string_view text);

/// Any bytes as text that this terminal will show and not obey; the rest becomes \xNN.
std::string harmless(std::string_view text, Look look);

/// Printable text, with an ellipsis in its middle if it is wider than `width`. Names tend to differ
/// at their end.
std::string shortened(std::string_view text, std::size_t width, Look look);

/// One line of the screen, which never grows past its width.
class Line {
 public:
  Line(std::size_t width, Look look) : room_(width), look_(look) {}

  /// `text` must be printable.
  Line& add(std::string_view text, Style style = Style::plain);
  Line& add_spaces(std::size_t count, Style style = Style::plain) {
    return add(std::string(count, ' '), style);
  }

  [[nodiscard]] std::size_t room() const { return room_; }
  /// Without trailing blanks.
  [[nodiscard]] std::string text() const {
    return text_.substr(0, text_.find_last_not_of(' ') + 1);
  }

 private:
  std::string text_;
  std::size_t room_;
  Look look_;
};

}  // namespace cqrt::top
